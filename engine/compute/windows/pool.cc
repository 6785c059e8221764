#include "engine/compute/windows/pool.h"

#include <algorithm>

#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// Such windows share much, or read more rows at once than the hardware prefetches.
bool IsWide(const Axis& axis) { return axis.taps > 16; }

// A long row is pooled in pieces that stay in L2, and that threads can share.
constexpr int64_t kPooledPieceFloats = 16 << 10;

// Down the window first, over whole rows, and then across: a 3 x 3 window reads 6 values, not 9.
// `part` is one image, and `out` is the place of its first channel in output row `row`.
void PoolPiece(const Pooling& pooling, microkernels::Source part, int64_t row, Range positions,
               const float* zeros, float* out) {
  const Geometry& g = pooling.geometry;
  const auto combine = microkernels::ActiveKernels().reduce.combine;
  const int64_t channels = part.stride;
  const Range ys = g.y.Covered(row % g.y.output);
  const int64_t height = g.y.Covered(row % g.y.output, pooling.y_with_zeros).size();
  const Range span = {g.x.Covered(positions.begin).begin, g.x.Covered(positions.end - 1).end};

  SmallVector<const float*, 16> sources;
  for (int64_t y = ys.begin; y < ys.end; ++y)
    sources.push_back(part.data + (y * g.x.input + span.begin) * channels);
  const Scratch combined(ys.size() == 1 ? 0 : span.size() * channels);
  const float* columns = ys.size() == 1 ? sources[0] : combined.data();
  if (ys.size() != 1)
    combine({sources.data(), ys.size(), nullptr, 1, !pooling.average}, span.size() * channels,
            combined.data());

  for (int64_t position = positions.begin, alike = 0; position < positions.end; position += alike) {
    const Range xs = g.x.Covered(position);
    const int64_t count = height * g.x.Covered(position, pooling.x_with_zeros).size();
    // The windows that lie wholly inside the row take one call.
    alike = std::min(g.x.WindowsLike(position), positions.end - position);
    sources.resize(0);
    for (int64_t x = xs.begin; x < xs.end; ++x)
      sources.push_back(columns + (x - span.begin) * channels);
    if (count > ys.size() * xs.size()) sources.push_back(zeros);
    combine({.rows = sources.data(),
             .count = std::ssize(sources),
             .divisor = pooling.average ? static_cast<float>(count) : 1,
             .maximum = !pooling.average,
             .repeats = alike,
             .row_step = g.x.stride * channels,
             .out_step = g.output_channels},
            channels, out + position * g.output_channels);
  }
}

}  // namespace

void Pool(const Context& context, const Pooling& pooling, const Epilogue& epilogue,
          const Image& input, float* output) {
  const Geometry& g = pooling.geometry;
  // A sequence may come as an image that is one pixel wide. As one row it takes fewer calls.
  if (g.x.input == 1 && !g.x.Moves() && g.y.input > 1) {
    const Geometry lying = {g.images, g.x, g.y, g.input_channels, g.output_channels};
    return Pool(context, {lying, pooling.average, pooling.x_with_zeros, pooling.y_with_zeros},
                epilogue, input, output);
  }
  if (IsWide(g.y) || IsWide(g.x)) return PoolWideWindows(context, pooling, epilogue, input, output);
  const int64_t channels = g.input_channels;
  const bool has_zeros =
      pooling.y_with_zeros.size() > g.y.input || pooling.x_with_zeros.size() > g.x.input;
  const int64_t zero_count = has_zeros ? g.input_row() + channels : 0;
  const int64_t pieces = std::clamp<int64_t>(g.input_row() / kPooledPieceFloats, 1, g.x.output);
  const double cycles = 0.25 * static_cast<double>(g.y.taps * CeilDiv(g.input_row(), pieces));
  context.ParallelRanges(g.images * g.y.output * pieces, cycles, [&](Range tasks) {
    const Scratch zeros(zero_count, context.workspace());
    std::fill_n(zeros.data(), zero_count, 0.0F);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t row = task / pieces;
      const Range positions = EvenShare(g.x.output, pieces, task % pieces);
      float* out = output + row * g.output_row();
      input.ForEachPart(row / g.y.output * g.y.input * g.x.input, {0, channels},
                        [&](microkernels::Source part, Range own) {
                          PoolPiece(pooling, part, row, positions, zeros.data(), out + own.begin);
                        });
      epilogue.Apply(row * g.x.output + positions.begin, 0,
                     {out + positions.begin * channels, channels, positions.size(), channels});
    }
  });
}

}  // namespace zentf::compute
