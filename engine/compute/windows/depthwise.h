#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// For a convolution that IsDepthwise(). Its filter must be float32.
void ConvolveDepthwise(const Context& context, const Convolution& conv, const float* input,
                       float* output);

// Some pixels of one output row, counted over all the images, with as many outputs as inputs.
// input_row(y) gives row y of that row's image.
void DepthwiseRow(const Convolution& conv, int64_t row, Range pixels,
                  FunctionRef<const float*(int64_t)> input_row, float* output);

double DepthwiseRowCycles(const Convolution& conv);

}  // namespace zentf::compute
