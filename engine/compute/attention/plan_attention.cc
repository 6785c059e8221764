#include "engine/compute/attention/plan_attention.h"

#include <algorithm>

#include "engine/compute/products/plan_gemm.h"

namespace zentf::compute {
namespace {

// The softmax costs about as much as 32 more columns; reading the keys, as 16 more queries.
constexpr int64_t kSoftmaxColumns = 32;
constexpr int64_t kReadingQueries = 16;

// Each part of a head packs its keys again. The first number makes that cheap, and the second is
// for threads that would otherwise be idle.
constexpr int64_t kPartQueries = 48;
constexpr int64_t kLeastPartQueries = 6;

// A single query takes four times as many, to repay its task.
constexpr int64_t kLeastPartKeys = 16;
constexpr int64_t kMostKeyTasks = 768;

double TaskCycles(int64_t queries, int64_t keys, int64_t width) {
  return ProductCycles(queries + kReadingQueries, width, keys);
}

AttentionPlan ByQueries(const Team& team, int threads, const AttentionSizes& s, int64_t parts) {
  const double task =
      TaskCycles(CeilDiv(s.queries, parts), s.keys, s.key_width + s.value_width + kSoftmaxColumns);
  const Launch launch = team.Estimate(threads, s.heads * parts, task);
  return {parts, 1, launch, launch.elapsed};
}

AttentionPlan ByKeys(const Team& team, int threads, const AttentionSizes& s, int64_t parts) {
  const int64_t rows = s.heads * s.queries;
  const double task =
      TaskCycles(s.queries, CeilDiv(s.keys, parts), (s.key_width + s.value_width) / 2);
  const Launch launch = team.Estimate(threads, s.heads * parts, task);
  return {1, parts, launch,
          2 * launch.elapsed + team.Spread(rows, static_cast<double>(s.keys)).elapsed +
              team.Spread(rows, 0.4 * static_cast<double>(parts * s.value_width)).elapsed};
}

}  // namespace

double AttentionSizes::Cycles() const {
  return static_cast<double>(heads) *
         TaskCycles(queries, keys, key_width + value_width + kSoftmaxColumns);
}

AttentionPlan PlanAttention(const Team& team, const AttentionSizes& s) {
  return team.Quickest(s.Cycles(), [&](int threads) {
    if (threads == 1) return ByQueries(team, 1, s, 1);
    const int64_t cheap_parts = CeilDiv(s.queries, kPartQueries);
    AttentionPlan best = ByQueries(team, threads, s, 1);
    const auto consider = [&](const AttentionPlan& other) {
      if (other.cycles() < best.cycles()) best = other;
    };
    for (int64_t rounds = 1; rounds <= 4; ++rounds) {
      const int64_t parts = std::min(rounds * threads / s.heads, s.queries / kLeastPartQueries);
      if (parts > 1) consider(ByQueries(team, threads, s, parts));
    }
    // All the scores then exist at once, but no more than the threads would hold otherwise.
    const int64_t least_keys = kLeastPartKeys * CeilDiv(4, s.queries);
    const int64_t key_parts = std::min(s.keys / least_keys, kMostKeyTasks / s.heads);
    if (s.may_split_keys && s.heads * cheap_parts < threads && key_parts > 1)
      consider(ByKeys(team, threads, s, key_parts));
    return best;
  });
}

}  // namespace zentf::compute
