// Building one of the engine's loops, for ONNX's Loop and for its recurrent layers.
#pragma once

#include "engine/base/function_ref.h"
#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {

struct Iteration {
  Value condition;  // Whether it runs. It depends on the state before it.
  Values next;
  Values items;  // Each joins a list.
};

struct LoopResults {
  Value count;  // Of the iterations.
  Values last;
  Values stacks;  // The lists, as tensors of `room` items. Those that no iteration set are zeros.
};

// `lists` has the types of their items. `iterate` gets the number of the iteration and the state,
// and may be called several times. Its items go to their lists' place `room` - 1 - number if the
// loop runs `backwards`.
LoopResults BuildLoop(Op& op, const Values& first, std::span<const DType> lists, Value room,
                      bool backwards,
                      FunctionRef<Iteration(Value number, const Values& state)> iterate);

Values RNN(Op& op);
Values GRU(Op& op);
Values LSTM(Op& op);

}  // namespace zentf::onnx
