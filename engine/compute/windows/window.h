// The geometry of a window that moves over NHWC images.
#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/base/dims.h"

namespace zentf::compute {

// Along the height or the width.
struct Axis {
  int64_t input = 0;
  int64_t output = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Before the input. What comes after follows from the other fields.

  int64_t reach() const { return (taps - 1) * dilation + 1; }
  // The input under a tap, which may be over the padding.
  int64_t At(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - pad;
  }
  bool Inside(int64_t index) const { return index >= 0 && index < input; }
  // How far the windows reach, counted from the start of the padding.
  int64_t extent() const { return (output - 1) * stride + reach(); }
  bool Padded() const { return pad > 0 || extent() > input; }

  // The inputs within `bounds` under a window without dilation.
  Range Covered(int64_t position, Range bounds) const {
    const int64_t begin = std::clamp(At(position, 0), bounds.begin, bounds.end);
    return {begin, std::clamp(At(position, taps), begin, bounds.end)};
  }
  Range Covered(int64_t position) const { return Covered(position, {0, input}); }

  // From this one on, how many windows lie alike: all that are wholly inside, or else this one
  // alone.
  int64_t WindowsLike(int64_t position) const {
    const Range covered = Covered(position);
    return covered.size() < taps ? 1
                                 : std::min((input - covered.end) / stride + 1, output - position);
  }

  bool Moves() const { return taps > 1 || stride > 1 || Padded(); }

  // The taps that are not over the padding.
  Range TapsInside(int64_t position) const {
    const int64_t first = At(position, 0);
    const int64_t begin = std::min(taps, first < 0 ? CeilDiv(-first, dilation) : 0);
    return {begin, std::clamp(CeilDiv(input - first, dilation), begin, taps)};
  }
};

struct Geometry {
  int64_t images = 0;
  Axis y;
  Axis x;
  int64_t input_channels = 0;
  int64_t output_channels = 0;

  int64_t input_row() const { return x.input * input_channels; }
  int64_t output_row() const { return x.output * output_channels; }
  int64_t output_pixels() const { return images * y.output * x.output; }
  int64_t taps() const { return y.taps * x.taps; }
  Dims OutputShape() const { return {images, y.output, x.output, output_channels}; }
};

}  // namespace zentf::compute
