// How attention is cut into tasks.
#pragma once

#include <cstdint>

#include "engine/runtime/team.h"

namespace zentf::compute {

struct AttentionSizes {
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_width = 0;
  int64_t value_width = 0;
  bool may_split_keys = false;

  double Cycles() const;  // For one thread.
};

// A task usually takes some queries of one head from their scores to their outputs. With too few of
// those, as in decoding, it takes some of the keys. Then the scores, the softmax, the weighted
// values and their sum are a launch each.
struct AttentionPlan {
  int64_t query_parts = 1;
  int64_t key_parts = 1;  // They depend on the shape alone.
  Launch launch;          // With several key parts: of the scores, and again of the values.
  double elapsed = 0;

  double cycles() const { return elapsed; }
};

AttentionPlan PlanAttention(const Team& team, const AttentionSizes& sizes);

}  // namespace zentf::compute
