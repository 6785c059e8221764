// Convolutions over NDHWC volumes, as 2-D ones whose channels hold a frame for each tap along the
// depth `z`. In their geometry, `images` counts volumes. None has an empty output.
#pragma once

#include "engine/compute/windows/conv.h"

namespace zentf::compute {

void ConvolveVolumes(const Context& context, const Convolution& conv, const Axis& z,
                     const float* input, float* output);

// As ConvolveTransposed.
void ConvolveVolumesTransposed(const Context& context, const Geometry& forward, const Axis& z,
                               const Weights& filter, const Epilogue& epilogue, const float* input,
                               float* output);

}  // namespace zentf::compute
