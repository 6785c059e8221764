#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/executor/arguments.h"

namespace zentf::executor {

// A host's tensor, as it lies in the host's memory.
struct Buffer {
  DType dtype = DType::kFloat;
  Dims shape;
  void* data = nullptr;
  Dims strides = {};  // In elements. None means dense and row-major.
  WeightKey key = {};
  // Optional. If it is given for a weight, what was derived from that goes with its last owner.
  std::shared_ptr<void> owner = nullptr;
  // Optional, for a state. Calls keep a bound on its elements here, and so need not read all of a
  // key/value cache. It starts empty, and the host empties it whenever it writes to the state.
  std::optional<float>* magnitude = nullptr;
};

// Its elements as a dense tensor whose axes are the buffer's in that `order`, or in their own if it
// is empty. They are copied only if they do not lie so already.
steps::Tensor InOrder(const Context& context, const Buffer& buffer, std::span<const int32_t> order);

// The reverse: it copies such a tensor to the buffer.
void WriteBack(const Context& context, const steps::Tensor& tensor, const Buffer& buffer,
               std::span<const int32_t> order);

}  // namespace zentf::executor
