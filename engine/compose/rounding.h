// Arithmetic on 16-bit floats is done in float32, and rounded only where the result can be seen.
//
// A front end widens an operation's operands and narrows its result. Where one such result is the
// next operation's operand, Widen steps over the rounding, so a chain of bfloat16 ops is one chain
// in float32 that is rounded at its end.
#pragma once

#include "engine/ir/builder.h"

namespace zentf::compose {

// The float32 behind a rounding that can be put off, or null. Weights are rounded, once, to save
// memory.
ir::Value Unrounded(ir::Value value);

// Other types pass through each of these as they are.
ir::Value Widen(ir::Builder& builder, ir::Value value);
ir::Value Narrow(ir::Builder& builder, ir::Value value, DType dtype);

// As Widen, but with the value that the 16 bits hold.
ir::Value WidenRounded(ir::Builder& builder, ir::Value value);

// As Widen, but a weight stays as it is, since products and convolutions pack any floats.
ir::Value WidenUnlessWeight(ir::Builder& builder, ir::Value value);

}  // namespace zentf::compose
