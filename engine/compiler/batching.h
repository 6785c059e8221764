// Proves that a function treats the examples of a batch independently, so that it may run in
// shards.
#pragma once

#include <cstdint>
#include <set>

#include "engine/ir/function.h"

namespace zentf::compiler {

struct Batching {
  std::set<ir::Value> inputs;  // Those with one example for each index of their first axis.
  schema::LayerWork work;
};

// For a function as it was lowered, before any rule. No inputs if there is no proof.
Batching FindBatching(ir::Function& function);

}  // namespace zentf::compiler
