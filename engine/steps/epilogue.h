// Binds formulas to tensors.
#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/integers/codes.h"
#include "engine/compute/weights/packed_forms.h"
#include "engine/schema/operands.h"
#include "engine/steps/operator.h"

namespace zentf::steps {

using schema::Take;

bool AreFloats(Tensors tensors);

// `first_shape` as input 0 if there is one, then `floats`.
SmallVector<compute::View> ViewsOf(const Dims* first_shape, Tensors floats);

// The same for inputs of any type, which are converted to float32 in place.
SmallVector<compute::View> ViewsOf(const Context& context, const Dims* first_shape, Inputs inputs);

// An input of that shape which may be overwritten, or else a new tensor.
Tensor ReuseOrAllocate(const Context& context, const Dims& shape, Inputs inputs);

// The result of an operation, with its epilogue. The kernel applies that, unless an input
// broadcasts the result to a larger shape: then it runs afterwards, by itself.
class Result {
 public:
  // Only a kernel that `adds_codes` can take a coded_residual(). All other codes become floats.
  Result(const Context& context, const Dims& shape, const Formula& epilogue, Inputs epilogue_inputs,
         bool adds_codes = false);
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;

  const Dims& shape() const { return shape_; }
  bool empty() const { return Product(shape_) == 0; }
  bool enlarges() const { return !(final_shape_ == shape_); }
  const compute::Epilogue& epilogue() const { return epilogue_; }
  const compute::Codes* coded_residual() const { return coded_residual_; }

  // For the kernel to fill. It may be one of `overwritable`.
  float* Allocate(Inputs overwritable = {});

  // After the kernel, which need not run for an empty result.
  Tensor Finish();

 private:
  const Context& context_;
  const Dims shape_;
  const Formula& formula_;
  const compute::Codes* const coded_residual_;
  SmallVector<compute::View> views_;
  const Dims final_shape_;
  const compute::Epilogue epilogue_;
  Tensor raw_;
};

// Packing a weight for a single call does not pay. It is done all the same if the answer could
// otherwise tell whether the weight is cached: by its number format, or by bits that must repeat.
inline compute::PackedForms* FormsOf(const Context& context, const Tensor& tensor, bool rounds) {
  const bool packs =
      tensor.forms() != nullptr && (tensor.forms()->kept() || rounds || context.deterministic());
  return packs ? tensor.forms() : nullptr;
}

inline compute::Weights WeightsOf(const Context& context, const Tensor& tensor,
                                  const Precision& precision = {}) {
  return {tensor.data, tensor.dtype, FormsOf(context, tensor, precision.RoundsActivations()),
          precision};
}

}  // namespace zentf::steps
