// Proves that a region treats the examples of a batch independently, so that it may run in shards.
#pragma once

#include <cstdint>
#include <set>

#include "tensorflow_plugin/graph/function.h"

namespace zentf::rewrites {

struct Batching {
  std::set<graph::Value> inputs;  // Those with one example for each index of their first axis.
  int64_t least_shard = 0;        // The fewest examples for which a shard pays.
};

// For a function as it was lowered, before any rule. No inputs if there is no proof.
Batching FindBatching(graph::Function& function);

}  // namespace zentf::rewrites
