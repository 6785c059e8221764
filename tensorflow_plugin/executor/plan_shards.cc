#include "tensorflow_plugin/executor/plan_shards.h"

#include <algorithm>
#include <cmath>

#include "tensorflow_plugin/microkernels/kernels.h"

namespace zentf::executor {
namespace {

// One example would broadcast where the whole batch does not.
constexpr int64_t kLeastExamples = 2;

// A smaller shard would not repay setting up its run and joining its results.
constexpr double kLeastProducts = 1 << 20;

// So many stay in a core's L2.
constexpr int64_t kCachedWeights = 128 << 10;

// What a layer loses by running on several cores of a cluster, measured on two.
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
    const double cycles = reading + products * (threads > 1 ? 1 + kSharingLoss : 1) +
                          (team.ExtentOf(threads).clusters > 1 ? far : 0);
    return team.Estimate(threads, kTasksEach * threads, cycles / kTasksEach / threads);
  };
  return layers * team.Quickest(products + reading, layer_on).elapsed;
}

ShardPlan PlanSoMany(const Team& team, const schema::LayerWork& work, int64_t examples,
                     int shards) {
  ShardPlan plan;
  const int64_t spare = shards == 1 ? 0 : examples - kLeastExamples * shards;
  int64_t last_size = 0;
  Team last;
  for (const Team& part : team.Split(shards)) {
    // The spare examples go by threads.
    const double share =
        static_cast<double>(part.seats().end - team.seats().begin) / team.threads();
    const int64_t begin = plan.examples.empty() ? 0 : plan.examples.back().end;
    const int64_t end = share == 1 ? examples
                                   : kLeastExamples * (std::ssize(plan.examples) + 1) +
                                         std::llround(share * static_cast<double>(spare));
    plan.examples.push_back({begin, end});
    if (part.threads() == last.threads() && end - begin <= last_size) continue;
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
  ShardPlan best = PlanSoMany(team, work, examples, 1);
  if (most < 2) return best;
  const auto consider = [&](int shards) {
    if (shards < 2 || shards > most) return;
    ShardPlan other = PlanSoMany(team, work, examples, shards);
    if (other.cycles < best.cycles) best = std::move(other);
  };
  // One for each cluster, several clusters for each, several in each cluster, and all there can be.
  const int clusters = team.ExtentOf(team.threads()).clusters;
  consider(clusters);
  for (int each = 2; each < clusters; ++each) consider(clusters % each == 0 ? clusters / each : 0);
  for (int each = 2; each * clusters < most; each += CeilDiv(each, 4)) consider(each * clusters);
  consider(most);
  return best;
}

}  // namespace zentf::executor
