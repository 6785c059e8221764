// The kinds of schema::Layout, and the checks that the operations which move elements share.
#pragma once

#include <cstdint>

#include "engine/base/error.h"
#include "engine/steps/copy.h"
#include "engine/steps/operator.h"

namespace zentf::steps {

// In slice.cc.
void Slice(const Context& context, Inputs inputs, Outputs outputs);
void Gather(const Context& context, Inputs inputs, Outputs outputs);

// The elements that a StridedSlice picks from a tensor of this shape. In slice.cc.
Selection SliceOf(const Dims& shape, const schema::StridedSlice& masks, const Tensor& begins,
                  const Tensor& ends, const Tensor& strides);

// In join.cc.
void Concat(const Context& context, Inputs inputs, Outputs outputs);
void Split(const Context& context, Inputs inputs, Outputs outputs);
void SplitV(const Context& context, Inputs inputs, Outputs outputs);

// A negative axis counts from the end.
inline size_t AxisIn(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "The axis ", axis, " is not in [", -rank, ", ", rank, ")");
  return axis < 0 ? axis + rank : axis;
}

// The elements of an integer tensor of rank 1. `role` names it in the error.
inline Dims VectorOf(const Tensor& tensor, const char* role) {
  Require(tensor.rank() == 1, role, " must be a vector, but it has shape ", tensor.shape);
  return IntegersOf(tensor);
}

// The same, with one element for each axis of `input`.
inline Dims PerAxis(const Tensor& tensor, const char* role, const Tensor& input) {
  const Dims values = VectorOf(tensor, role);
  Require(values.size() == input.shape.size(), role, " ", values, " does not fit the shape ",
          input.shape);
  return values;
}

// How many matrices or rows there are before `axis`.
inline int64_t ProductBefore(const Dims& shape, size_t axis) {
  return Product({shape.data(), axis});
}

}  // namespace zentf::steps
