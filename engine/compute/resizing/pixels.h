#pragma once

#include <cstdint>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/microkernels/kernels.h"

namespace zentf::compute {

// NHWC images of float32 or uint8 that are not empty.
struct Pixels {
  const void* data;
  DType dtype;
  Dims shape;

  int64_t row_size() const { return shape[2] * shape[3]; }

  // Weighted sums of rows, for the columns from `column` on. The taps count from `first_row`, and
  // rows run on through all the images.
  void FilterRows(int64_t first_row, int64_t column, const microkernels::Taps* taps,
                  const microkernels::Target& to) const {
    const microkernels::FilterKernels& filter = microkernels::ActiveKernels().filter;
    const int64_t first = first_row * row_size() + column;
    dtype == DType::kFloat
        ? filter.floats(static_cast<const float*>(data) + first, row_size(), taps, to)
        : filter.bytes(static_cast<const uint8_t*>(data) + first, row_size(), taps, to);
  }
};

// How far apart the outputs lie along an axis of the input. TensorFlow computes this and every
// position in float32, and a more exact one would at times pick another pixel.
inline float SpacingOf(int64_t inputs, int64_t outputs, bool align_corners) {
  const int64_t corner = align_corners && inputs > 1 && outputs > 1 ? 1 : 0;
  return static_cast<float>(inputs - corner) / static_cast<float>(outputs - corner);
}

}  // namespace zentf::compute
