// Convolutions whose groups are narrower than a vector, as in ResNeXt's first stages.
//
// As one product for each group, they would leave lanes empty and spend more on setting up each
// tile than on its arithmetic. So they run as depthwise ones do, with a vector of several groups.
// Take groups of 2 channels. Each tap is then applied twice: to the input as it is, and to the
// input with neighbouring lanes swapped. No weight is a zero that could meet another group's NaN.
#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

bool HasNarrowGroups(const Convolution& conv);

// Its filter must be float32.
void ConvolveNarrowGroups(const Context& context, const Convolution& conv, const float* input,
                          float* output);

}  // namespace zentf::compute
