// Winograd's method for 3 x 3 filters: F(4 x 4) does a quarter of the multiplications, and F(2 x 2)
// four ninths, for filters that are 4 and 1.8 times as large.
#pragma once

#include "tensorflow_plugin/compute/conv.h"

namespace zentf::compute {

// The side of the output tile that should be fastest, 2 or 4, or 0 for a direct convolution.
int WinogradSideFor(const Convolution& conv);

// For a 3 x 3 filter with packed forms, at stride 1, with no dilation, one group and no prologue.
// Returns false if a result was not finite. An Inf or NaN spreads over its whole tile, so the
// caller must then convolve directly.
bool ConvolveWinograd(const Convolution& conv, int side, const Image& input, float* output);

}  // namespace zentf::compute
