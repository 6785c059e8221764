// Pooling one axis after the other, by the method of van Herk, Gil and Werman. Windows that overlap
// have an input in common, the pivot. Each is a running result from there backwards, joined with
// one from there forwards. Nothing is subtracted, so a huge value or a NaN stays in its own
// windows.
#include <algorithm>
#include <utility>

#include "tensorflow_plugin/compute/pool.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// Of a row, for one task: at most 4 KiB, and no less than a few cache lines.
constexpr int64_t kWidestStrip = 1024;
constexpr int64_t kNarrowestStrip = 64;

// The sums or maxima of windows that move down the rows of a matrix.
struct Slider {
  const Axis& axis;
  bool maximum;
  int64_t stride;  // Of the input's rows and the output's.

  void Run(const float* in, Range positions, int64_t columns, float* out) const {
    const ScratchOf<const float*> sources(std::min(axis.taps, axis.input) + 1);
    const auto combine = [&](const float* so_far, Range rows, float* to) {
      const float** next = sources.data();
      if (so_far != nullptr) *next++ = so_far;
      for (int64_t row = rows.begin; row < rows.end; ++row) *next++ = in + row * stride;
      ActiveKernels().reduce.combine({sources.data(), next - sources.data(), nullptr, 1, maximum},
                                     columns, to);
    };

    const int64_t pivot = axis.Covered(positions.end - 1).begin;
    for (int64_t at = positions.begin, done = pivot; at < positions.end; ++at) {
      const int64_t end = axis.Covered(at).end;
      combine(at > positions.begin ? out + (at - 1) * stride : nullptr,
              {std::exchange(done, end), end}, out + at * stride);
    }
    const Scratch before(columns);
    for (int64_t at = positions.end - 2, done = pivot; at >= positions.begin; --at) {
      const int64_t begin = axis.Covered(at).begin;
      combine(at < positions.end - 2 ? before.data() : nullptr, {begin, std::exchange(done, begin)},
              before.data());
      const float* both[] = {before.data(), out + at * stride};
      ActiveKernels().reduce.combine({both, 2, nullptr, 1, maximum}, columns, out + at * stride);
    }
  }
};

// [outer, axis.input, inner] to [outer, axis.output, inner].
void Slide(const Context& context, const Slider& slider, int64_t outer, const float* input,
           float* output) {
  const Axis& axis = slider.axis;
  const int64_t inner = slider.stride;
  const int64_t group = std::max<int64_t>(1, axis.taps / axis.stride);  // Windows with one pivot.
  const int64_t groups = CeilDiv(axis.output, group);
  const int64_t wanted = CeilDiv(context.ThreadsFor(kUnboundedCycles), outer * groups);
  const int64_t strip =
      std::clamp(RoundUp(CeilDiv(inner, wanted), 16), kNarrowestStrip, kWidestStrip);
  const int64_t strips = CeilDiv(inner, strip);
  const auto cycles = static_cast<double>(
      std::min(axis.taps, axis.input) * (std::min(strip, inner) / 2 + 4) + 100 * group);
  context.ParallelRanges(outer * groups * strips, cycles, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t matrix = task / strips / groups;
      const int64_t first = task / strips % groups * group;
      const int64_t column = task % strips * strip;
      slider.Run(input + matrix * axis.input * inner + column,
                 {first, std::min(axis.output, first + group)}, std::min(strip, inner - column),
                 output + matrix * axis.output * inner + column);
    }
  });
}

// Takes account of the zeros in each window, divides, and writes a part's channels to `output`.
void FinishWindows(const Context& context, const Pooling& pooling, microkernels::Source totals,
                   float* output) {
  const Geometry& g = pooling.geometry;
  const int64_t channels = totals.stride;
  const Scratch zeros(channels);
  std::fill_n(zeros.data(), channels, 0.0F);
  context.ParallelRanges(
      g.output_pixels(), 60 + 0.5 * static_cast<double>(channels), [&](Range pixels) {
        for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
          const int64_t y = pixel / g.x.output % g.y.output;
          const int64_t x = pixel % g.x.output;
          const int64_t count = g.y.Covered(y, pooling.y_with_zeros).size() *
                                g.x.Covered(x, pooling.x_with_zeros).size();
          const bool has_zeros = count > g.y.Covered(y).size() * g.x.Covered(x).size();
          const float* sources[] = {totals.data + pixel * channels, zeros.data()};
          ActiveKernels().reduce.combine(
              {sources, has_zeros ? 2 : 1, nullptr, pooling.average ? static_cast<float>(count) : 1,
               !pooling.average},
              channels, output + pixel * g.output_channels);
        }
      });
}

}  // namespace

void PoolWideWindows(const Context& context, const Pooling& pooling, const Epilogue& epilogue,
                     const Image& input, float* output) {
  const Geometry& g = pooling.geometry;
  const auto moves = [](const Axis& axis) {
    return axis.taps > 1 || axis.stride > 1 || axis.Padded();
  };
  input.ForEachPart(0, {0, g.input_channels}, [&](microkernels::Source part, Range channels) {
    const int64_t rows = g.images * g.y.output;
    const Scratch down(moves(g.y) ? rows * g.x.input * part.stride : 0, context.pool());
    const Scratch across(moves(g.x) ? rows * g.x.output * part.stride : 0, context.pool());
    if (moves(g.y)) {
      if (g.x.input > 0)
        Slide(context, {g.y, !pooling.average, g.x.input * part.stride}, g.images, part.data,
              down.data());
      part.data = down.data();
    }
    if (moves(g.x)) {
      Slide(context, {g.x, !pooling.average, part.stride}, rows, part.data, across.data());
      part.data = across.data();
    }
    FinishWindows(context, pooling, part, output + channels.begin);
  });
  const int64_t channels = g.output_channels;
  context.ParallelRanges(
      g.output_pixels(), (0.25 + epilogue.CyclesPerElement()) * static_cast<double>(channels),
      [&](Range pixels) {
        epilogue.Apply(pixels.begin, 0,
                       {output + pixels.begin * channels, channels, pixels.size(), channels});
      });
}

}  // namespace zentf::compute
