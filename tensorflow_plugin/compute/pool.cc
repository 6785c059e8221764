#include "tensorflow_plugin/compute/pool.h"

#include <algorithm>

#include "tensorflow_plugin/runtime/memory.h"
#include "tensorflow_plugin/runtime/threads.h"

namespace zentf::compute {
namespace {

Range Covered(const Axis& axis, int64_t position, Range bounds) {
  const int64_t begin = std::clamp(axis.At(position, 0), bounds.begin, bounds.end);
  return {begin, std::clamp(axis.At(position, axis.taps), begin, bounds.end)};
}

// Down the window first, over whole rows, and then across: a 3 x 3 window reads 6 values, not 9.
// `part` is one image, and `out` is the place of its first channel in output row `row`.
void PoolRow(const Pooling& pooling, microkernels::Source part, int64_t row, const float* zeros,
             float* out) {
  const Geometry& g = pooling.geometry;
  const auto combine = microkernels::ActiveKernels().reduce.combine;
  const int64_t channels = part.stride;
  const int64_t row_floats = g.x.input * channels;
  const Range ys = Covered(g.y, row % g.y.output, {0, g.y.input});
  const int64_t height = Covered(g.y, row % g.y.output, pooling.y_with_zeros).size();
  SmallVector<const float*, 16> sources;
  for (int64_t y = ys.begin; y < ys.end; ++y) sources.push_back(part.data + y * row_floats);
  const Scratch columns(row_floats);
  combine({sources.data(), ys.size(), nullptr, 1, !pooling.average}, row_floats, columns.data());

  for (int64_t position = 0, alike = 0; position < g.x.output; position += alike) {
    const Range xs = Covered(g.x, position, {0, g.x.input});
    const int64_t count = height * Covered(g.x, position, pooling.x_with_zeros).size();
    // The windows that lie wholly inside the row take one call.
    alike = xs.size() < g.x.taps ? 1 : (g.x.input - xs.end) / g.x.stride + 1;
    alike = std::min(alike, g.x.output - position);
    sources.resize(0);
    for (int64_t x = xs.begin; x < xs.end; ++x) sources.push_back(columns.data() + x * channels);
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

void Pool(const Pooling& pooling, const Epilogue& epilogue, const Image& input, float* output) {
  const Geometry& g = pooling.geometry;
  const int64_t channels = g.input_channels;
  const bool has_zeros =
      pooling.y_with_zeros.size() > g.y.input || pooling.x_with_zeros.size() > g.x.input;
  const int64_t zero_count = has_zeros ? g.input_row() + channels : 0;
  const double cycles = 0.25 * static_cast<double>(g.y.taps * g.input_row());
  ParallelRanges(g.images * g.y.output, cycles, [&](Range rows) {
    const Scratch zeros(zero_count);
    std::fill_n(zeros.data(), zero_count, 0.0F);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* out = output + row * g.output_row();
      input.ForEachPart(row / g.y.output * g.y.input * g.x.input, {0, channels},
                        [&](microkernels::Source part, Range own) {
                          PoolRow(pooling, part, row, zeros.data(), out + own.begin);
                        });
      epilogue.Apply(row * g.x.output, 0, {out, channels, g.x.output, channels});
    }
  });
}

}  // namespace zentf::compute
