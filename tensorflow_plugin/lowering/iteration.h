// What decides when a lowered loop ends.
#pragma once

#include <set>
#include <vector>

#include "engine/ir/builder.h"

namespace zentf::lowering {

// One iteration of a loop, as dataflow from its state. `first` and `next` are in the state's order.
struct Iteration {
  ir::Node& state;
  ir::Values first;
  ir::Value condition;
  ir::Values next;
};

// The loop goes on only while a counter, which starts at `first` and rises by 1, is below `limit`.
struct Bound {
  ir::Value first;
  ir::Value limit;
};

// Those that the condition shows, as from `maximum_iterations` or from `for i in tf.range(n)`.
std::vector<Bound> BoundsOf(ir::Builder& builder, const Iteration& iteration);

// Whether the loop may be waiting for another thread to change one of these variables. We read a
// variable once, before the loop, so we would never see that happen.
bool MayWaitFor(ir::Builder& builder, const Iteration& iteration,
                const std::set<ir::Value>& variables);

}  // namespace zentf::lowering
