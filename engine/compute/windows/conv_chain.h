// Inverted residual blocks. Their middle tensors are several times the size of the input and the
// output, and cost more to move through L3 than to compute, so they are made a few rows at a time
// and never leave L2.
#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

struct ConvChain {
  const Convolution* expand = nullptr;  // May be null.
  const Convolution* depthwise = nullptr;
  const Convolution* project = nullptr;  // May be null.
};

// It has no tasks unless ConvolveInBands can run the chain, and would beat one convolution after
// another.
Launch PlanBands(const Context& context, const ConvChain& chain);

void ConvolveInBands(const Context& context, const ConvChain& chain, const Launch& strips,
                     const float* input, float* output);

}  // namespace zentf::compute
