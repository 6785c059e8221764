// A value inside a region.
#pragma once

#include <memory>
#include <utility>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/base/dtype.h"

namespace zentf::ops {

class PackedForms;

// Dense and row-major. Copies share the elements.
struct Tensor {
  DType dtype = DType::kFloat;
  Dims shape;
  void* data = nullptr;
  std::shared_ptr<void> owner;         // Keeps `data` alive.
  bool ours = false;                   // We allocated it, so its last holder may overwrite it.
  std::shared_ptr<PackedForms> forms;  // Only weights have these; see schema::Weights.

  // Uninitialised. Throws InvalidArgument for a negative dimension or a size that overflows.
  static Tensor Allocate(DType dtype, const Dims& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return Product(shape); }
  size_t bytes() const { return static_cast<size_t>(size()) * SizeOf(dtype); }
  bool CanOverwrite() const { return ours && owner.use_count() == 1; }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }

  // The elements from `offset` on, under another shape.
  Tensor View(const Dims& view_shape, int64_t offset = 0) const {
    return {dtype, view_shape, as<char>() + offset * SizeOf(dtype), owner, ours, nullptr};
  }
};

// The elements of an int32 or int64 tensor.
Dims IntegersOf(const Tensor& tensor);

// `tensor` itself if it is float32, or else a converted copy.
Tensor ToFloat(const Tensor& tensor);

}  // namespace zentf::ops
