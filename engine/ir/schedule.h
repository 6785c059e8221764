#pragma once

#include <vector>

#include "engine/ir/function.h"

namespace zentf::ir {

// The nodes behind `results` that lie in `scope` or deeper, each after its inputs.
std::vector<Node*> NodesWithin(Function& function, const Scope* scope, const Values& results);

// The same in the order in which they should run. Assertions come as early as they can, since they
// may guard other nodes. A node that can overwrite its input comes after that input's other
// readers.
std::vector<Node*> Schedule(Function& function, const Scope* scope, const Values& results);

}  // namespace zentf::ir
