#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// For a convolution that IsDepthwise(). Its filter must be float32.
void ConvolveDepthwise(const Context& context, const Convolution& conv, const float* input,
                       float* output);

// One output row, counted over all the images, with as many outputs as inputs.
// input_row(y) gives row y of that row's image.
void DepthwiseRow(const Convolution& conv, int64_t row,
                  FunctionRef<const float*(int64_t)> input_row, float* output);

double DepthwiseRowCycles(const Convolution& conv);

// Calls its argument with the output row and the pixels of each piece in one thread's share.
using DepthwisePieces = FunctionRef<void(FunctionRef<void(int64_t row, Range pixels)>)>;

// Shares the output among the threads, and takes its row means if those are wanted.
void ForEachDepthwisePiece(const Context& context, const Convolution& conv, const float* output,
                           FunctionRef<void(DepthwisePieces)> task);

// Those of some pixels of a row, as for DepthwiseRow. The result points into `inputs`.
template <typename Input>
microkernels::DepthwiseWindows<Input> WindowsOf(const Convolution& conv, int64_t row, Range pixels,
                                                const auto& input_row,
                                                SmallVector<const Input*>& inputs) {
  const Geometry& g = conv.geometry;
  const int64_t y = row % g.y.output;
  const int64_t channels = g.output_channels;
  const Range taps = g.y.TapsInside(y);
  // Inputs are counted from the first that these pixels read.
  const int64_t start = g.x.At(pixels.begin, 0);
  const int64_t skipped = std::clamp<int64_t>(start, 0, g.x.input);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap)
    inputs.push_back(input_row(g.y.At(y, tap)) + skipped * channels);
  return {
      .inputs = inputs.data(),
      .filter_rows = taps.size(),
      .filter = static_cast<const float*>(conv.filter.data) + taps.begin * g.x.taps * channels,
      .filter_width = g.x.taps,
      .channels = channels,
      .input_width = g.x.input - skipped,
      .stride = g.x.stride,
      .dilation = g.x.dilation,
      .left_pad = skipped - start,
      .output_width = pixels.size(),
  };
}

}  // namespace zentf::compute
