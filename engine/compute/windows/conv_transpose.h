#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/weights/packed_forms.h"
#include "engine/compute/windows/window.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

struct Contribution {
  int64_t position;  // In the transposed convolution's input.
  int64_t tap;
};

// Along one axis of the forward geometry.
SmallVector<Contribution> ContributionsTo(const Axis& axis, int64_t index);

// The input rows that reach some output rows.
Range RowsBehind(const Axis& axis, Range rows);

// The transpose of the convolution with `forward` geometry and that convolution's `filter`: `input`
// has the shape of its output, and `output`, which is not empty, that of its input.
void ConvolveTransposed(const Context& context, const Geometry& forward, const Weights& filter,
                        const Epilogue& epilogue, const float* input, float* output);

}  // namespace zentf::compute
