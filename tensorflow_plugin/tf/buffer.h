// What the C API does not tell about a tensor's memory. This is the one place that reads
// TensorFlow's private layout. It proves that on a scratch tensor first, and without the proof
// assumes the worst.
#pragma once

#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

using Deallocator = void (*)(void* data, size_t bytes, void* argument);

// Whether TensorFlow has only borrowed the memory, as it does an aligned NumPy array, and its owner
// may still write to it. Memory that `trusted` frees is known not to change.
bool MayChangeUnseen(const TF_Tensor* tensor, Deallocator trusted);

// Whether nothing but this handle refers to the memory.
bool IsLastReference(const TF_Tensor* tensor);

}  // namespace zentf::tf
