// Tensors of DType::kCodes; see schema::Quantise.
#pragma once

#include "engine/compute/integers/codes.h"
#include "engine/steps/tensor.h"

namespace zentf::steps {

// Checks that the tensor has levels for so many channels. It must outlive the result.
Levels LevelsOf(const Quantisation& quantisation, const Tensor& levels, int64_t channels);

// An uninitialised NHWC image. It keeps `levels` alive.
Tensor AllocateCodes(const Context& context, const Dims& shape, const Quantisation& quantisation,
                     const Tensor& levels);
// The same with the levels of other codes.
Tensor AllocateCodesLike(const Context& context, const Dims& shape, const Tensor& codes);

const compute::Codes& CodesOf(const Tensor& codes);

Tensor Quantised(const Context& context, const Tensor& floats, const Quantisation& quantisation,
                 const Tensor& levels);
Tensor Dequantised(const Context& context, const Tensor& codes);

}  // namespace zentf::steps
