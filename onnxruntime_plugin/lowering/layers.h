// The layers that both a float op and its quantised forms are lowered to.
#pragma once

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {

// As numpy.matmul. If `a` was made of codes with one scale, it multiplies those.
Value Multiply(Op& op, Value a, Value b, schema::MatMul matmul = {});

// With the window that the node's attributes describe. The bias may be null.
Value Convolve(Op& op, Value x, Value filter, Value bias);

// A filter that was made of codes, marked as lying on their levels. `original` is the filter as
// ONNX has it, and `filter` has its outputs last. Any other filter is returned as it is.
Value OnItsLevels(Op& op, Value filter, Value original);

}  // namespace zentf::onnx
