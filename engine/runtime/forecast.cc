#include "engine/runtime/forecast.h"

#include <algorithm>
#include <atomic>
#include <mutex>

namespace zentf {
namespace {

// Checking shapes, planning and allocating.
constexpr double kCyclesPerStep = 500;

std::atomic<bool> rehearsing = false;

struct Rehearsal {
  std::mutex mutex;
  std::optional<Seating> seating;
  Forecast forecast;
};

Rehearsal& GetRehearsal() {
  static Rehearsal& rehearsal = *new Rehearsal;  // Kernels may still run while the process exits.
  return rehearsal;
}

void Accumulate(Forecast::Step& total, const Forecast::Step& more) {
  if (more.threads > total.threads) {
    total.threads = more.threads;
    total.tasks = more.tasks;
  }
  total.shards = std::max(total.shards, more.shards);
  total.elapsed += more.elapsed;
  total.busy += more.busy;
}

}  // namespace

void Forecast::Add(const Launch& launch) {
  Accumulate(open_, {.threads = launch.threads,
                     .tasks = launch.tasks,
                     .elapsed = launch.elapsed,
                     .busy = launch.busy});
}

void Forecast::EndStep(std::string_view node, size_t op) {
  Step step = std::exchange(open_, {});
  step.node = node;
  step.op = op;
  step.elapsed += kCyclesPerStep;
  step.busy += kCyclesPerStep;
  Merge(step);
}

void Forecast::Merge(const Step& step) {
  const auto [entry, added] = indices_.try_emplace({step.node, step.op}, steps_.size());
  if (added) return steps_.push_back(step);
  Accumulate(steps_[entry->second], step);
}

void Forecast::Append(const Forecast& later) {
  for (const Step& step : later.steps_) Merge(step);
  // What follows the last step, such as joining shards and copying results, counts with that.
  if (!steps_.empty()) Accumulate(steps_.back(), later.open_);
}

// Only the slowest part takes time.
void Forecast::AppendSideBySide(std::span<const Forecast> parts) {
  const Forecast& slowest = *std::ranges::max_element(parts, {}, &Forecast::elapsed);
  Forecast all = slowest;
  for (const Forecast& part : parts) {
    if (&part == &slowest) continue;
    for (Step step : part.steps_) {
      const auto same = all.indices_.find({step.node, step.op});
      if (same != all.indices_.end()) step.shards += all.steps_[same->second].shards;
      step.elapsed = 0;
      all.Merge(step);
    }
  }
  for (const Step& step : all.steps_) Merge(step);
}

double Forecast::elapsed() const {
  double cycles = open_.elapsed;
  for (const Step& step : steps_) cycles += step.elapsed;
  return cycles;
}

void StartRehearsal(const Seating& seating) {
  Rehearsal& rehearsal = GetRehearsal();
  const std::scoped_lock lock(rehearsal.mutex);
  rehearsal.seating = seating;
  rehearsal.forecast = {};
  rehearsing = true;
}

Forecast EndRehearsal() {
  Rehearsal& rehearsal = GetRehearsal();
  const std::scoped_lock lock(rehearsal.mutex);
  rehearsing = false;
  rehearsal.seating.reset();
  return std::exchange(rehearsal.forecast, {});
}

std::optional<Seating> RehearsedSeating() {
  if (!rehearsing.load(std::memory_order_relaxed)) return std::nullopt;
  const std::scoped_lock lock(GetRehearsal().mutex);
  return GetRehearsal().seating;
}

void ReportToRehearsal(const Forecast& forecast) {
  const std::scoped_lock lock(GetRehearsal().mutex);
  GetRehearsal().forecast.Append(forecast);
}

}  // namespace zentf
