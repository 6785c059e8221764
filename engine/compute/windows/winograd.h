// Winograd's method for 3 x 3 filters: F(4 x 4) does a quarter of the multiplications, and F(2 x 2)
// four ninths, for filters that are 4 and 1.8 times as large.
#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// The side of the output tile that should be fastest, 2 or 4, or 0 for a direct convolution.
int WinogradSideFor(const Convolution& conv);

// Of the output of one image, by Winograd's method or directly, whichever is faster in float32.
double FloatCyclesForPixel(const Convolution& conv);

// For a 3 x 3 filter with packed forms, at stride 1, with no dilation, one group and no prologue.
// A tile is summed directly too where Winograd's error, which follows its largest value, would
// show: near exact zeros, and beside huge pixels or those that are not finite.
void ConvolveWinograd(const Context& context, const Convolution& conv, int side, const Image& input,
                      float* output);

}  // namespace zentf::compute
