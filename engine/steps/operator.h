// How a step of a program runs.
#pragma once

#include <functional>
#include <span>

#include "engine/base/function_ref.h"
#include "engine/schema/program.h"
#include "engine/steps/tensor.h"

namespace zentf::steps {

// A step owns its inputs: one that nothing else holds or will read may be overwritten.
using Inputs = std::span<Tensor>;
using Outputs = std::span<Tensor>;

// Checks the inputs (see Require) and sets every output. Many threads may call it at once.
using Operator = std::function<void(const Context&, Inputs, Outputs)>;

// Each is in the file of its family. The operation has been verified; see schema/verify.h.
#define ZENTF_DECLARE(Name) Operator Make(const schema::Name& operation);
ZENTF_STEP_OPERATIONS(ZENTF_DECLARE)
#undef ZENTF_DECLARE

// A step that is tied to its tensors, to run again whenever their contents have changed.
using Action = std::function<void(const Context&)>;

using Tensors = std::span<const Tensor>;

// Those of a run that succeeded. They outlive the action, and the outputs are small.
struct Places {
  Tensors inputs;
  Tensors outputs;
  FunctionRef<bool(const Tensor&)> varies;  // Whether an input's contents may change.
};

// Gives no action for a case that it does not cover. It outlives the action.
using Preparer = std::function<Action(const Context&, const Places&)>;

// An operation needs none. It only makes the steps of a loop cheaper; see executor/replay.h.
Preparer MakePreparer(const auto& /*operation*/) { return nullptr; }
Preparer MakePreparer(const schema::Elementwise& elementwise);
Preparer MakePreparer(const schema::MatMul& matmul);
Preparer MakePreparer(const schema::MatMulGroup& group);
Preparer MakePreparer(const schema::Integer& integer);
Preparer MakePreparer(const schema::Layout& layout);
Preparer MakePreparer(const schema::List& list);

}  // namespace zentf::steps
