// Turns dataflow into the list of steps that the kernels run.
#pragma once

#include <vector>

#include "engine/ir/function.h"

namespace zentf::ir {

// The function's inputs that `results` depend on.
Values InputsBehind(Function& function, const Values& results);

// `inputs` must include InputsBehind(results).
schema::Program Emit(Function& function, const Values& inputs, const Values& results);

}  // namespace zentf::ir
