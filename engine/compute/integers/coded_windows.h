// Windows that move over codes, and keep the channels apart.
#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/compute/windows/pool.h"

namespace zentf::compute {

// With as many outputs as inputs, and a filter of float32. `output` is unused if that is codes.
void ConvolveCodesDepthwise(const Context& context, const Convolution& conv, const Codes& input,
                            CodedEnds ends, float* output);

// The greatest code stands for the greatest value, so the output has the input's levels. Every
// window must cover a pixel or a zero.
void PoolCodes(const Context& context, const Pooling& pooling, const Codes& input, uint8_t* output);

}  // namespace zentf::compute
