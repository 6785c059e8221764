#include "tensorflow_plugin/compute/pool.h"

#include <algorithm>

#include "tensorflow_plugin/base/memory.h"
#include "tensorflow_plugin/base/threads.h"

namespace zentf::compute {
namespace {

Range Covered(const Axis& axis, int64_t position, Range bounds) {
  const int64_t begin = std::clamp(axis.At(position, 0), bounds.begin, bounds.end);
  return {begin, std::clamp(axis.At(position, axis.taps), begin, bounds.end)};
}

}  // namespace

// Down the window first, over whole rows, and then across: a 3 x 3 window reads 6 values, not 9.
void Pool(const Pooling& pooling, const Epilogue& epilogue, const float* input, float* output) {
  const Geometry& g = pooling.geometry;
  const int64_t channels = g.input_channels;
  const auto combine = microkernels::ActiveKernels().reduce.combine;
  const double cycles = 0.25 * static_cast<double>(g.y.taps * g.input_row());
  ParallelRanges(g.images * g.y.output, cycles, [&](Range rows) {
    const Scratch buffer(g.input_row() + channels);
    float* zeros = buffer.data() + g.input_row();
    std::fill_n(zeros, channels, 0.0F);
    SmallVector<const float*, 16> sources;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Range ys = Covered(g.y, row % g.y.output, {0, g.y.input});
      const int64_t height = Covered(g.y, row % g.y.output, pooling.y_with_zeros).size();
      sources.resize(0);
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        sources.push_back(input + (row / g.y.output * g.y.input + y) * g.input_row());
      }
      combine({sources.data(), ys.size(), nullptr, 1, !pooling.average}, g.input_row(),
              buffer.data());

      float* out = output + row * g.output_row();
      for (int64_t position = 0; position < g.x.output; ++position) {
        const Range xs = Covered(g.x, position, {0, g.x.input});
        const int64_t count = height * Covered(g.x, position, pooling.x_with_zeros).size();
        sources.resize(0);
        for (int64_t x = xs.begin; x < xs.end; ++x) sources.push_back(buffer.data() + x * channels);
        if (count > ys.size() * xs.size()) sources.push_back(zeros);
        const float divisor = pooling.average ? static_cast<float>(count) : 1;
        combine({sources.data(), std::ssize(sources), nullptr, divisor, !pooling.average}, channels,
                out + position * channels);
      }
      epilogue.Apply(row * g.x.output, 0, {out, channels, g.x.output, channels});
    }
  });
}

}  // namespace zentf::compute
