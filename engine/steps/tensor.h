// A value inside a region.
#pragma once

#include <memory>
#include <utility>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/runtime/context.h"

namespace zentf::compute {
class PackedForms;
}

namespace zentf::steps {

// Dense and row-major. Copies share the elements.
struct Tensor {
  DType dtype = DType::kFloat;
  Dims shape;
  void* data = nullptr;
  std::shared_ptr<void> owner;            // Keeps `data` alive. What outlives the run needs none.
  bool ours = false;                      // We allocated it, so its last holder may overwrite it.
  compute::PackedForms* forms = nullptr;  // Only weights have these; see schema::Weights.
  bool partial = false;                   // It keeps more elements alive than its own.

  // No absolute value in it is larger. Update keeps this up for a cache, so that attention can
  // prove that masked keys do not matter without reading them. Any other writer must reset it.
  static constexpr float kUnmeasured = -1;
  float magnitude = kUnmeasured;

  // Uninitialised. Throws InvalidArgument for a negative dimension or a size that overflows.
  static Tensor Allocate(const Context& context, DType dtype, const Dims& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return Product(shape); }
  size_t bytes() const { return static_cast<size_t>(size()) * SizeOf(dtype); }
  bool IsLike(const Tensor& other) const { return dtype == other.dtype && shape == other.shape; }
  bool CanOverwrite() const { return ours && owner.use_count() == 1; }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }

  // The same tensor, for as long as this one lives. Passing it around counts no references.
  Tensor Borrowed() const { return {dtype, shape, data, nullptr, false, forms}; }

  // The elements from `offset` on, under another shape.
  Tensor View(const Dims& view_shape, int64_t offset = 0) const {
    char* first = as<char>() + offset * static_cast<int64_t>(SizeOf(dtype));
    const bool fewer = partial || Product(view_shape) < size();
    return {dtype, view_shape, first, owner, ours, nullptr, fewer};
  }

  // Some indices of its first axis.
  Tensor Rows(Range rows) const {
    Dims part = shape;
    part[0] = rows.size();
    return View(part, rows.begin * Product(std::span(shape).subspan(1)));
  }
};

// The elements of an int32 or int64 tensor.
Dims IntegersOf(const Tensor& tensor);

// The element of an int32 or int64 tensor that has one. `role` names the tensor in the error.
int64_t IntegerOf(const Tensor& tensor, const char* role);

// Its `magnitude`, which is measured if need be. Infinite if there is a NaN.
float MagnitudeOf(const Context& context, const Tensor& floats);

// `tensor` itself if it is of that type, or else a converted copy. See schema::Cast.
Tensor Convert(const Context& context, const Tensor& tensor, DType dtype);
inline Tensor ToFloat(const Context& context, const Tensor& tensor) {
  return Convert(context, tensor, DType::kFloat);
}

}  // namespace zentf::steps
