#pragma once

#include "tensorflow_plugin/compute/epilogue.h"
#include "tensorflow_plugin/compute/packed_forms.h"
#include "tensorflow_plugin/compute/window.h"
#include "tensorflow_plugin/runtime/context.h"

namespace zentf::compute {

// The transpose of the convolution with `forward` geometry and that convolution's `filter`: `input`
// has the shape of its output, and `output`, which is not empty, that of its input.
void ConvolveTransposed(const Context& context, const Geometry& forward, const Weights& filter,
                        const Epilogue& epilogue, const float* input, float* output);

}  // namespace zentf::compute
