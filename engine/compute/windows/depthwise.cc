#include "engine/compute/windows/depthwise.h"

#include <algorithm>

#include "engine/runtime/context.h"

namespace zentf::compute {
namespace {

// With a channel multiplier, repeating each input channel gives the plain case.
void ConvolveRepeated(const Context& context, Convolution conv, const float* input, float* output) {
  Geometry& g = conv.geometry;
  const int64_t multiplier = g.output_channels / g.input_channels;
  const int64_t count = g.images * g.y.input * g.input_row();
  const Scratch repeated(count * multiplier, context.workspace());
  context.ParallelRanges(count, static_cast<double>(multiplier), [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      std::fill_n(repeated.data() + i * multiplier, multiplier, input[i]);
    }
  });
  g.input_channels = conv.groups = g.output_channels;
  ConvolveDepthwise(context, conv, repeated.data(), output);
}

void AverageRow(const Convolution& conv, int64_t row, const float* output) {
  const int64_t pixels = conv.geometry.x.output;
  const int64_t channels = conv.geometry.output_channels;
  const ScratchOf<const float*> outputs(pixels);
  for (int64_t x = 0; x < pixels; ++x) outputs.data()[x] = output + x * channels;
  microkernels::ActiveKernels().reduce.combine(
      {outputs.data(), pixels, nullptr, static_cast<float>(pixels)}, channels,
      conv.row_means + row * channels);
}

void FilterPixels(const Convolution& conv, int64_t row, Range pixels,
                  FunctionRef<const float*(int64_t)> input_row, float* output) {
  const int64_t channels = conv.geometry.output_channels;
  const int64_t first = row * conv.geometry.x.output + pixels.begin;
  output += pixels.begin * channels;
  SmallVector<const float*> inputs;
  microkernels::ActiveKernels().depthwise(
      {WindowsOf(conv, row, pixels, input_row, inputs), output, conv.epilogue->FinishAt(first, 0)});
  conv.epilogue->Complete(first, 0, {output, channels, pixels.size(), channels});
}

}  // namespace

double DepthwiseRowCycles(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const double each = static_cast<double>(conv.depth() + 4) / microkernels::ActiveKernels().lanes;
  return static_cast<double>(g.output_row()) * (each + conv.epilogue->CyclesPerElement());
}

void DepthwiseRow(const Convolution& conv, int64_t row,
                  FunctionRef<const float*(int64_t)> input_row, float* output) {
  FilterPixels(conv, row, {0, conv.geometry.x.output}, input_row, output);
  if (conv.row_means != nullptr) AverageRow(conv, row, output);
}

void ConvolveDepthwise(const Context& context, const Convolution& conv, const float* input,
                       float* output) {
  const Geometry& g = conv.geometry;
  if (g.output_channels != g.input_channels) return ConvolveRepeated(context, conv, input, output);
  ForEachDepthwisePiece(context, conv, output, [&](DepthwisePieces pieces) {
    pieces([&](int64_t row, Range pixels) {
      const float* image = input + row / g.y.output * g.y.input * g.input_row();
      FilterPixels(
          conv, row, pixels, [&](int64_t y) { return image + y * g.input_row(); },
          output + row * g.output_row());
    });
  });
}

void ForEachDepthwisePiece(const Context& context, const Convolution& conv, const float* output,
                           FunctionRef<void(DepthwisePieces)> task) {
  const Geometry& g = conv.geometry;
  // A sequence is one long row, which threads share in pieces, and so they do where rows are too
  // few for them. A row's mean then takes another pass.
  constexpr int64_t kPiecePixels = 256;
  constexpr int64_t kLeastPiecePixels = 6;
  const int64_t rows = g.images * g.y.output;
  const double cycles = DepthwiseRowCycles(conv) * static_cast<double>(rows);
  const int64_t wanted = std::min(CeilDiv(context.TeamFor(cycles).ThreadsFor(cycles), rows),
                                  g.x.output / kLeastPiecePixels);
  const int64_t pieces =
      std::max<int64_t>({1, conv.row_means != nullptr ? 1 : g.x.output / kPiecePixels, wanted});
  context.ParallelRanges(rows * pieces, DepthwiseRowCycles(conv) / static_cast<double>(pieces),
                         [&](Range share) {
                           task([&](FunctionRef<void(int64_t, Range)> filter) {
                             for (int64_t piece = share.begin; piece < share.end; ++piece) {
                               const int64_t row = piece / pieces;
                               filter(row, EvenShare(g.x.output, pieces, piece % pieces));
                               if (conv.row_means != nullptr && pieces == 1)
                                 AverageRow(conv, row, output + row * g.output_row());
                             }
                           });
                         });
  if (conv.row_means == nullptr || pieces == 1) return;
  context.ParallelRanges(rows, 0.25 * static_cast<double>(g.output_row()), [&](Range some) {
    for (int64_t row = some.begin; row < some.end; ++row)
      AverageRow(conv, row, output + row * g.output_row());
  });
}

}  // namespace zentf::compute
