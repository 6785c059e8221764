#include "engine/compute/integers/coded_windows.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/compute/windows/depthwise.h"

namespace zentf::compute {

void ConvolveCodesDepthwise(const Context& context, const Convolution& conv, const Codes& input,
                            CodedEnds ends, float* output) {
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  const Geometry& g = conv.geometry;
  const int64_t channels = g.output_channels;
  // The kernel would store a sum that is NaN as the code 0. No sum of smaller weights overflows.
  constexpr float kLargestWeight = 1e30F;
  const microkernels::Span weights = kernels.codes.span(static_cast<const float*>(conv.filter.data),
                                                        g.y.taps * g.x.taps * channels);
  Require(weights.high - weights.low < kLargestWeight,
          "A layer in integers has a weight that is not finite");
  const float* const given = input.levels.Row(kLevelZeroPoint);
  const int64_t ranges = input.levels.quantisation.per_channel ? channels : 1;
  const bool shifts = kernels.reduce.magnitude(given, ranges) > 0;
  const Scratch zero_points(shifts ? channels + kernels.lanes : 0);
  if (shifts) {
    std::fill_n(zero_points.data(), channels + kernels.lanes, *given);
    std::copy_n(given, ranges, zero_points.data());
  }
  ForEachDepthwisePiece(context, conv, output, [&](DepthwisePieces pieces) {
    const AffineOutput affine(*conv.epilogue, ends, {0, channels}, nullptr, &input.levels);
    pieces([&](int64_t row, Range pixels) {
      const uint8_t* image = input.From(row / g.y.output * g.y.input * g.x.input).data;
      SmallVector<const uint8_t*> inputs;
      const auto windows = WindowsOf<uint8_t>(
          conv, row, pixels, [&](int64_t y) { return image + y * g.input_row(); }, inputs);
      const int64_t first = row * g.x.output + pixels.begin;
      float* floats = ends.output == nullptr ? output + first * channels : nullptr;
      affine.Write(first, 0, {floats, channels, pixels.size(), channels},
                   [&](const microkernels::Destination& to) {
                     kernels.coded_depthwise({windows, shifts ? zero_points.data() : nullptr, &to});
                   });
    });
  });
}

// Down the window first, over whole rows, and then across.
void PoolCodes(const Context& context, const Pooling& pooling, const Codes& input,
               uint8_t* output) {
  const auto maximum = microkernels::ActiveKernels().codes.maximum;
  const Geometry& g = pooling.geometry;
  const int64_t channels = g.input_channels;
  const double cycles =
      0.05 * static_cast<double>(g.y.taps * g.input_row() + g.x.taps * g.output_row()) +
      20 * static_cast<double>(g.x.output);
  context.ParallelRanges(g.images * g.y.output, cycles, [&](Range rows) {
    const ScratchOf<uint8_t> memory(g.input_row() + channels + microkernels::kCodeSlack,
                                    context.workspace());
    uint8_t* const columns = memory.data();
    uint8_t* const zeros = columns + g.input_row();
    input.WriteZeros(zeros);
    SmallVector<const uint8_t*, 16> sources;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Range ys = g.y.Covered(row % g.y.output);
      const int64_t height = g.y.Covered(row % g.y.output, pooling.y_with_zeros).size();
      sources.resize(0);
      for (int64_t y = ys.begin; y < ys.end; ++y)
        sources.push_back(input.From((row / g.y.output * g.y.input + y) * g.x.input).data);
      maximum(sources.data(), ys.size(), g.input_row(), columns);
      for (int64_t position = 0; position < g.x.output; ++position) {
        const Range xs = g.x.Covered(position);
        sources.resize(0);
        for (int64_t x = xs.begin; x < xs.end; ++x) sources.push_back(columns + x * channels);
        if (height * g.x.Covered(position, pooling.x_with_zeros).size() > ys.size() * xs.size())
          sources.push_back(zeros);
        maximum(sources.data(), std::ssize(sources), channels,
                output + (row * g.x.output + position) * channels);
      }
    }
  });
}

}  // namespace zentf::compute
