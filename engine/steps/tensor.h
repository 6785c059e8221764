// A value inside a program.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/runtime/context.h"

namespace zentf::compute {
class PackedForms;
}

namespace zentf::steps {

class UndoLog;

// Dense and row-major. Copies share the elements.
//
// A tensor may carry two facts about its elements, either of which would give a wrong answer if it
// outlived its truth. So they are private, and the only ways to change a tensor drop them:
// MakeWritable before the elements change, and Reshaped or View for another shape.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, const Dims& shape, void* data, std::shared_ptr<void> owner = nullptr,
         bool ours = false)
      : dtype(dtype), ours(ours), shape(shape), data(data), owner(std::move(owner)) {}

  // Uninitialised. Throws InvalidArgument for a negative dimension or a size that overflows.
  static Tensor Allocate(const Context& context, DType dtype, const Dims& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return Product(shape); }
  size_t bytes() const { return static_cast<size_t>(size()) * SizeOf(dtype); }
  bool IsLike(const Tensor& other) const { return dtype == other.dtype && shape == other.shape; }

  // Whether it starts among the elements of `whole`.
  bool LiesIn(const Tensor& whole) const {
    return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(whole.data) <
           whole.bytes();
  }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }

  // Whether we allocated it, and nothing else holds it.
  bool IsExclusive() const { return ours && owner.use_count() == 1; }

  // Asks leave to overwrite the elements.
  [[nodiscard]] bool MakeWritable() {
    if (!IsExclusive()) return false;
    forms_ = nullptr;
    magnitude_ = kUnmeasured;
    return true;
  }

  // A state's memory, which the host lends to Update and Scatter alone; see executor/states.h.
  Tensor Lent(UndoLog& log) const {
    Tensor lent(dtype, shape, data, std::shared_ptr<void>(data, [](void*) {}));
    lent.magnitude_ = magnitude_;
    lent.undo_log_ = &log;
    return lent;
  }

  // Asks leave to overwrite some elements of such a tensor, which must first be saved in the log.
  // Null if it is not lent, or if something else still reads it.
  [[nodiscard]] UndoLog* MakeWritableWithUndo() {
    if (undo_log_ == nullptr || owner.use_count() != 1) return nullptr;
    magnitude_ = kUnmeasured;
    return undo_log_;
  }

  // The same tensor, for as long as this one lives. Passing it around counts no references.
  Tensor Borrowed() const { return Tensor(dtype, shape, data).WithForms(forms_); }

  // All the elements under another shape. It moves, so the result is exclusive if this was.
  Tensor Reshaped(const Dims& new_shape) && {
    shape = new_shape;
    forms_ = nullptr;
    return std::move(*this);
  }

  // The elements from `offset` on, under another shape.
  Tensor View(const Dims& view_shape, int64_t offset = 0) const {
    Tensor view(dtype, view_shape, as<char>() + offset * static_cast<int64_t>(SizeOf(dtype)), owner,
                ours);
    view.partial = partial || Product(view_shape) < size();
    return view;
  }

  // Some indices of its first axis.
  Tensor Rows(Range rows) const {
    Dims part = shape;
    part[0] = rows.size();
    return View(part, rows.begin * Product(std::span(shape).subspan(1)));
  }

  // The packed copies of a weight, or null; see schema::Weights. No step's output has any.
  compute::PackedForms* forms() const { return forms_; }
  void DropForms() { forms_ = nullptr; }
  Tensor WithForms(compute::PackedForms* forms) && {
    forms_ = forms;
    return std::move(*this);
  }

  // No absolute value in it is larger. Update keeps this up for a cache, so that attention can
  // prove that masked keys do not matter without reading them.
  std::optional<float> magnitude() const {
    return magnitude_ != kUnmeasured ? std::optional(magnitude_) : std::nullopt;
  }
  void NoteMagnitude(std::optional<float> magnitude) {
    magnitude_ = magnitude.value_or(kUnmeasured);
  }

  DType dtype = DType::kFloat;
  bool ours = false;     // We allocated it, so its last holder may overwrite it.
  bool partial = false;  // It keeps more elements alive than its own.
  Dims shape;
  void* data = nullptr;
  std::shared_ptr<void> owner;  // Keeps `data` alive. What outlives the run needs none.

 private:
  static constexpr float kUnmeasured = -1;

  compute::PackedForms* forms_ = nullptr;
  UndoLog* undo_log_ = nullptr;
  float magnitude_ = kUnmeasured;
};

// The elements of an int32 or int64 tensor.
Dims IntegersOf(const Tensor& tensor);

// The element of an int32 or int64 tensor that has one. `role` names the tensor in the error.
int64_t IntegerOf(const Tensor& tensor, const char* role);

// Its magnitude(), which is measured if need be. Infinite if there is a NaN.
float MagnitudeOf(const Context& context, const Tensor& floats);

// `tensor` itself if it is of that type, or else a converted copy. See schema::Cast.
Tensor Convert(const Context& context, const Tensor& tensor, DType dtype);
void ConvertInto(const Context& context, const Tensor& source, const Tensor& target);
inline Tensor ToFloat(const Context& context, const Tensor& tensor) {
  return Convert(context, tensor, DType::kFloat);
}

}  // namespace zentf::steps
