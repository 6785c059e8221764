// How a step of a program runs.
#pragma once

#include <functional>
#include <span>

#include "tensorflow_plugin/schema/program.h"
#include "tensorflow_plugin/steps/tensor.h"

namespace zentf::steps {

// A step owns its inputs: one that nothing else holds or will read says CanOverwrite().
using Inputs = std::span<Tensor>;
using Outputs = std::span<Tensor>;

// Checks the inputs (see Require) and sets every output. Many threads may call it at once.
using Operator = std::function<void(const Context&, Inputs, Outputs)>;

// Each is in the file of its family. The operation has been verified; see schema/verify.h.
#define ZENTF_DECLARE(Name) Operator Make(const schema::Name& operation);
ZENTF_STEP_OPERATIONS(ZENTF_DECLARE)
#undef ZENTF_DECLARE

}  // namespace zentf::steps
