// Which pixels each output reads along one axis, and with what weights. All is in float32 and in
// the order of TensorFlow's ops, whose results these define.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/sampling_kernel.h"
#include "engine/microkernels/kernels.h"

namespace zentf::compute {

class AxisFilter {
 public:
  static AxisFilter Bicubic(int64_t inputs, int64_t outputs, bool align_corners,
                            bool half_pixel_centers);

  // The weights are the lengths that an output covers, and sum to the spacing of the outputs.
  static AxisFilter Area(int64_t inputs, int64_t outputs, bool align_corners);

  // Input x lies at output x * scale + translation. With `antialias`, shrinking widens the kernel.
  struct Placement {
    float scale;  // Positive.
    float translation;
    bool antialias;
  };
  static AxisFilter Of(SamplingKernel kernel, int64_t inputs, int64_t outputs, Placement placement);

  AxisFilter(AxisFilter&&) = default;  // A copy's taps would point at the original's weights.

  const microkernels::Taps* taps() const { return taps_.data(); }
  int64_t most_taps() const { return most_taps_; }

 private:
  AxisFilter(int64_t outputs, int64_t most_taps);

  // Gives its weights, which are zeros so far.
  float* AddOutput(int64_t first, int64_t count);

  int64_t most_taps_;
  std::vector<float> weights_;
  std::vector<microkernels::Taps> taps_;
};

}  // namespace zentf::compute
