#include "engine/api/rehearsal.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/json.h"
#include "engine/executor/trace.h"
#include "engine/microkernels/kernels.h"

namespace zentf {
namespace {

// The planners count as if kernels ran at the FMA peak, and over whole models they reach about
// this.
constexpr double kShareOfPeak = 0.9;

// A planner's cycle is the time of two vector FMAs. The best of many tries varies least from one
// process to the next, so that their estimates can be compared.
double MeasureCyclesPerSecond() {
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  double best = 0;
  for (int attempt = 0; attempt < 200; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    const double operations = kernels.probe.multiply_add_peak(50'000);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / (4 * kernels.lanes) / time.count());
  }
  return kShareOfPeak * best;
}

Json::List ClustersOf(const Seating& seating) {
  Json::List list;
  for (int64_t seat = 0; seat < seating.seats(); seat = seating.ClusterOf(seat).seats.end)
    list.emplace_back(seating.ClusterOf(seat).seats.size());
  return list;
}

}  // namespace

std::string EndRehearsalAsJson() {
  const std::optional<Seating> seating = RehearsedSeating();
  const Forecast forecast = EndRehearsal();
  static const double cycles_per_second = MeasureCyclesPerSecond();
  Json::List steps;
  for (const Forecast::Step& step : forecast.steps()) {
    steps.push_back(Json::Object({{"node", step.node},
                                  {"op", executor::OpNames()[step.op]},
                                  {"shards", step.shards},
                                  {"threads", step.threads},
                                  {"tasks", step.tasks},
                                  {"cycles", std::llround(step.elapsed)},
                                  {"busy_cycles", std::llround(step.busy)}}));
  }
  return Json::Object({{"clusters", seating ? ClustersOf(*seating) : Json::List()},
                       {"cycles_per_second", std::llround(cycles_per_second)},
                       {"steps", steps}})
      .Text();
}

}  // namespace zentf
