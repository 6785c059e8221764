#include "engine/runtime/context.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/runtime/forecast.h"
#include "engine/runtime/job.h"

namespace zentf {

Team Context::TeamFor(double cycles) const {
  if (team_) return *team_;
  if (cycles < 2 * kCyclesPerThread) return {};
  const double threads = std::min<double>(kMaxThreads, cycles / kCyclesPerThread);
  return membership_->TeamFor(static_cast<int>(threads));
}

Context Context::With(const Team& team, Forecast* forecast) const {
  Context context = *this;
  context.team_ = team;
  context.forecast_ = forecast;
  return context;
}

void Context::RunTasks(const Launch& launch,
                       FunctionRef<void(const Context&, int64_t)> task) const {
  const Context alone = With(Team(), nullptr);
  if (forecast_ != nullptr) forecast_->Add(launch);
  if (launch.threads == 1 || launch.tasks > UINT32_MAX || forecast_ != nullptr) {
    for (int64_t index = 0; index < launch.tasks; ++index) task(alone, index);
    return;
  }
  RunJob(launch.team.seating(), launch.team.SeatsFor(launch.threads), membership_->hold(),
         static_cast<uint32_t>(launch.tasks), [&](int64_t index) { task(alone, index); });
}

void Context::RunRanges(int64_t count, double cycles_each,
                        FunctionRef<void(const Context&, Range)> task) const {
  if (count <= 0) return;
  const double cycles = static_cast<double>(count) * cycles_each;
  if (cycles < 2 * kCyclesPerThread && forecast_ == nullptr) return task(*this, {0, count});
  Launch launch = TeamFor(cycles).Spread(count, cycles_each);
  // Several ranges each, so that a thread which starts late or runs slowly can be helped.
  launch.tasks = launch.threads == 1 ? 1 : std::min(count, int64_t{4} * launch.threads);
  RunTasks(launch, [&](const Context& context, int64_t part) {
    task(context, EvenShare(count, launch.tasks, part));
  });
}

void Context::SideBySide(const Team& team, int count,
                         FunctionRef<void(const Context&, int64_t)> task) const {
  const SmallVector<Team> parts = team.Split(std::min(count, team.threads()));
  const auto context_for = [&](int64_t index, Forecast* forecast) {
    return With(count <= team.threads() ? parts[index] : Team(), forecast);
  };
  if (parts.size() == 1) {
    for (int index = 0; index < count; ++index) task(context_for(index, forecast_), index);
  } else if (forecast_ != nullptr) {
    std::vector<Forecast> forecasts(count);
    for (int index = 0; index < count; ++index) task(context_for(index, &forecasts[index]), index);
    forecast_->AppendSideBySide(forecasts);
  } else {
    Team::Seats leaders;
    for (const Team& part : parts) leaders.push_back(static_cast<uint16_t>(part.seats().begin));
    RunJob(team.seating(), leaders, membership_->hold(), count, [&](int64_t index) {
      Context context = context_for(index, nullptr);
      if (index == 0) return task(context, index);
      const WorkspaceLease lease(footprint_, team.seating().seats(),
                                 workspace_ + static_cast<int>(index));
      context.workspace_ = lease.workspace();
      task(context, index);
    });
  }
}

struct Caller::Rehearsed {
  Seating seating;
  Forecast forecast = {};
};

Caller::Caller(const Seating& seating, bool deterministic, Footprint* footprint)
    : membership_(seating), lease_(footprint, seating.seats()) {
  context_.membership_ = &membership_;
  context_.team_.reset();
  context_.workspace_ = lease_.workspace();
  context_.deterministic_ = deterministic;
  context_.footprint_ = footprint;
  if (std::optional<Seating> rehearsed = RehearsedSeating()) [[unlikely]] {
    rehearsed_ = std::make_unique<Rehearsed>(Rehearsed{*std::move(rehearsed)});
    context_ = context_.With(Team(rehearsed_->seating), &rehearsed_->forecast);
  }
}

Caller::~Caller() {
  if (rehearsed_ != nullptr) ReportToRehearsal(rehearsed_->forecast);
}

}  // namespace zentf
