// What the C API does not tell about a tensor's memory. This is the one place that reads
// TensorFlow's private layout. It proves that on a scratch tensor first, and without the proof
// assumes the worst.
#pragma once

#include <array>
#include <cstring>
#include <optional>

#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

using Deallocator = void (*)(void* data, size_t bytes, void* argument);

// Whether TensorFlow has only borrowed the memory, as it does an aligned NumPy array, and its owner
// may still write to it. Memory that `trusted` frees is known not to change.
bool MayChangeUnseen(const TF_Tensor* tensor, Deallocator trusted);

// Whether nothing but this handle refers to the memory.
bool IsLastReference(const TF_Tensor* tensor);

// Looks at the shape and the buffer that a variable has now. The handle and the value that it was
// made from must outlive it.
class VariableWatch {
 public:
  // None unless the variable has this very value, which also proves where it keeps one.
  static std::optional<VariableWatch> Of(const TF_Tensor* handle, const TF_Tensor* value);

  bool IsUnchanged() const { return std::memcmp(tensor_, seen_.data(), seen_.size()) == 0; }

 private:
  const void* tensor_ = nullptr;
  std::array<char, 32> seen_ = {};
};

}  // namespace zentf::tf
