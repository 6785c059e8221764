#pragma once

#include "tensorflow_plugin/pass/compile.h"

namespace zentf::pass {

// Lists the variables that the region reads and whose next values it gives, as its module's states.
//
// The read and the assignment both stay in the graph. The region may write the next value to the
// variable's own buffer, and the assignment then finds it there. To the rest of the graph, that is
// as if the assignment had run the moment that the region ended.
void FindStates(const lowering::Facts& facts, CompiledRegion& region);

}  // namespace zentf::pass
