#include "engine/executor/plan_shards.h"

#include <algorithm>
#include <cmath>

#include "engine/microkernels/kernels.h"

namespace zentf::executor {
namespace {

// One example would broadcast where the whole batch does not.
constexpr int64_t kLeastExamples = 2;

// A smaller shard would not repay setting up its run and joining its results.
constexpr double kLeastProducts = 1 << 20;

// So many stay in a core's L2.
constexpr int64_t kCachedWeights = 128 << 10;

// What a layer loses by running on two cores of a cluster. Each doubling is taken to add as much.
constexpr double kSharingLoss = 1.0 / 16;

// For an output that the next layer reads in another cluster. An estimate.
constexpr double kCyclesPerFarOutput = 2;

double ShardCycles(const Team& team, const schema::LayerWork& work, int64_t examples) {
  const auto layers = static_cast<double>(std::max<int64_t>(work.layers, 1));
  const double products = BatchCycles(work, examples) / layers;
  const double reading = static_cast<double>(std::max<int64_t>(0, work.weights - kCachedWeights)) *
                         sizeof(float) / kBytesPerCycle / layers;
  const double far = kCyclesPerFarOutput * static_cast<double>(work.outputs) *
                     static_cast<double>(examples) / layers;
  const auto layer_on = [&](int threads) {
    constexpr int64_t kTasksEach = 16;
    const double multiplying = products * (1 + kSharingLoss * std::log2(threads));
    // Prefetching overlaps half of the shorter.
    const double cycles = std::max(multiplying, reading) + 0.5 * std::min(multiplying, reading) +
                          (team.ExtentOf(threads).clusters > 1 ? far : 0);
    return team.Estimate(threads, kTasksEach * threads, cycles / kTasksEach / threads);
  };
  return layers * team.Quickest(products + reading, layer_on).elapsed;
}

// The examples go by the shards' threads, or `evenly`, for layers too small to use them all.
ShardPlan Deal(const Team& team, std::span<const Team> parts, const schema::LayerWork& work,
               int64_t examples, bool evenly) {
  ShardPlan plan;
  const int64_t shards = std::ssize(parts);
  const int64_t spare = shards == 1 ? 0 : examples - kLeastExamples * shards;
  int64_t last_size = 0;
  Team last;
  for (const Team& part : parts) {
    const double share =
        evenly ? static_cast<double>(plan.examples.size() + 1) / static_cast<double>(shards)
               : static_cast<double>(part.seats().end - team.seats().begin) / team.threads();
    const int64_t begin = plan.examples.empty() ? 0 : plan.examples.back().end;
    const int64_t end = share == 1 ? examples
                                   : kLeastExamples * (std::ssize(plan.examples) + 1) +
                                         std::llround(share * static_cast<double>(spare));
    plan.examples.push_back({begin, end});
    if (part.threads() == last.threads() && end - begin == last_size) continue;
    plan.cycles = std::max(plan.cycles, ShardCycles(last = part, work, last_size = end - begin));
  }
  return plan;
}

}  // namespace

double BatchCycles(const schema::LayerWork& work, int64_t examples) {
  return static_cast<double>(work.products) * static_cast<double>(examples) /
         (2 * microkernels::ActiveKernels().lanes);
}

ShardPlan PlanShards(const Team& team, const schema::LayerWork& work, int64_t examples) {
  const double repaid =
      static_cast<double>(work.products) * static_cast<double>(examples) / kLeastProducts;
  const auto most = static_cast<int>(std::min<double>(
      repaid, static_cast<double>(std::min<int64_t>(team.threads(), examples / kLeastExamples))));
  ShardPlan best = Deal(team, {&team, 1}, work, examples, false);
  if (most < 2) return best;
  const auto consider = [&](int64_t shards) {
    if (shards < 2 || shards > most) return;
    const SmallVector<Team> parts = team.Split(static_cast<int>(shards));
    for (const bool evenly : {false, true}) {
      ShardPlan other = Deal(team, parts, work, examples, evenly);
      if (other.cycles < best.cycles) best = std::move(other);
      if (std::ranges::min(parts, {}, &Team::threads).threads() * shards == team.threads()) break;
    }
  };
  // The usual counts, so many for each cluster, and all there can be.
  const int64_t clusters = team.ExtentOf(team.threads()).clusters;
  for (int64_t count = 1; count < most; count = NextUsualCount(count)) {
    consider(count);
    if (clusters > 1) consider(count * clusters);
  }
  consider(most);
  return best;
}

}  // namespace zentf::executor
