// Pooling one axis after the other. Neighbouring windows share the rows that they all cover. Where
// windows overlap much more, short runs of rows are combined first, then runs of those, and so on,
// until a window is a few runs. Nothing is subtracted, so a huge value or a NaN stays in its own
// windows.
#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/compute/windows/pool.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

constexpr int64_t kRadix = 6;                  // Runs in one of the next length.
constexpr int64_t kWidePieceFloats = 8 << 10;  // A task's runs of all lengths then stay in L2.

// A strip is read in stretches long enough to prefetch, and its partial results stay in L2.
constexpr int64_t kLeastStrip = 64;
constexpr int64_t kMostStrip = 2048;

// Rows that one call of the kernel reads side by side. Narrow ones are a single stream anyway.
constexpr int64_t kMostWideRows = 8;
constexpr int64_t kMostNarrowRows = 64;

// The sums or maxima of windows that move down the rows of a matrix.
struct Slider {
  const Axis& axis;
  bool maximum;
  int64_t stride;  // Of the input's rows and the output's.

  // About so many windows share a core. Then the core costs as much as the ends of them all.
  int64_t WindowsInGroup() const {
    const auto root =
        static_cast<int64_t>(std::sqrt(std::min(axis.taps, axis.input) / axis.stride));
    return std::clamp<int64_t>(root, 1, axis.output);
  }

  // Runs copy their rows and pass over them several times, but their cost does not grow with the
  // overlap, and few channels fill the vectors. Padding is copied too.
  bool TakesRuns() const {
    const int64_t most_overlap = stride < kLeastStrip ? kRadix : 10 * kRadix;
    const int64_t most_windows = stride < kLeastStrip ? kRadix : 2 * WindowsInGroup();
    return axis.taps > most_overlap * axis.stride && axis.output > most_windows &&
           axis.taps <= 4 * axis.input;
  }

  // A few rows at a time, each read from its start to its end, and then a few of those results at a
  // time, and so on. That keeps the hardware's prefetch busy, and a long sum's error small.
  void CombineRows(const float* in, Range rows, int64_t columns, float* out) const {
    const int64_t at_once = stride < kLeastStrip ? kMostNarrowRows : kMostWideRows;
    const int64_t parts =
        rows.size() <= at_once ? 0 : std::min(kMostWideRows, CeilDiv(rows.size(), at_once));
    const Scratch partial(parts * columns);
    SmallVector<const float*, kMostNarrowRows> sources;
    for (int64_t part = 0; part < parts; ++part) {
      const Range some = EvenShare(rows.size(), parts, part);
      float* result = partial.data() + part * columns;
      CombineRows(in, {rows.begin + some.begin, rows.begin + some.end}, columns, result);
      sources.push_back(result);
    }
    for (int64_t row = rows.begin; parts == 0 && row < rows.end; ++row)
      sources.push_back(in + row * stride);
    ActiveKernels().reduce.combine({sources.data(), std::ssize(sources), nullptr, 1, maximum},
                                   columns, out);
  }

  // The rows that all these windows cover are combined once, and each window adds its two ends.
  void FromCore(const float* in, Range positions, int64_t columns, float* out) const {
    const Range core = {axis.Covered(positions.end - 1).begin, axis.Covered(positions.begin).end};
    if (positions.size() == 1 || core.size() <= 0) {
      for (int64_t at = positions.begin; at < positions.end; ++at)
        CombineRows(in, axis.Covered(at), columns, out + at * stride);
      return;
    }
    const Scratch memory(3 * columns);
    float* const parts[] = {memory.data(), memory.data() + columns, memory.data() + 2 * columns};
    CombineRows(in, core, columns, parts[0]);
    for (int64_t at = positions.begin; at < positions.end; ++at) {
      CombineRows(in, {axis.Covered(at).begin, core.begin}, columns, parts[1]);
      CombineRows(in, {core.end, axis.Covered(at).end}, columns, parts[2]);
      ActiveKernels().reduce.combine({parts, 3, nullptr, 1, maximum}, columns, out + at * stride);
    }
  }

  // The rows are copied without gaps, so that even one channel fills the vectors.
  void FromRuns(const float* in, Range positions, int64_t columns, float* out) const {
    const int64_t first = axis.At(positions.begin, 0);
    const int64_t rows = axis.At(positions.end - 1, axis.taps) - first;
    int64_t levels = 1;
    for (int64_t left = axis.taps; left > kRadix; left /= kRadix) ++levels;
    const Scratch memory(levels * rows * columns);
    float* runs = memory.data();
    const Range inside = {axis.Covered(positions.begin).begin, axis.Covered(positions.end - 1).end};
    if (inside.size() < rows)
      std::fill_n(runs, rows * columns, maximum ? -std::numeric_limits<float>::infinity() : 0);
    const int64_t together = columns == stride ? inside.size() : 1;
    for (int64_t row = inside.begin; row < inside.end; row += together) {
      std::copy_n(in + row * stride, together * columns, runs + (row - first) * columns);
    }

    // A window takes as many runs of each length as that digit of its size says.
    SmallVector<const float*, 32> window;
    for (int64_t length = 1, taken = 0, left = axis.taps;; length *= kRadix, left /= kRadix) {
      const int64_t digit = left > kRadix ? left % kRadix : left;
      for (int64_t i = 0; i < digit; ++i, taken += length) window.push_back(runs + taken * columns);
      if (left <= kRadix) break;
      const float* shorter[kRadix];
      for (int64_t i = 0; i < kRadix; ++i) shorter[i] = runs + i * length * columns;
      runs += rows * columns;
      ActiveKernels().reduce.combine({shorter, kRadix, nullptr, 1, maximum},
                                     (rows - kRadix * length + 1) * columns, runs);
    }
    ActiveKernels().reduce.combine({.rows = window.data(),
                                    .count = std::ssize(window),
                                    .maximum = maximum,
                                    .repeats = positions.size(),
                                    .row_step = axis.stride * columns,
                                    .out_step = stride},
                                   columns, out + positions.begin * stride);
  }
};

// A task pools a strip of columns, for one of so many pieces of the output positions.
struct Cut {
  int64_t strip;
  int64_t pieces;
  double cycles;
};

Cut CutForRuns(const Slider& slider) {
  const Axis& axis = slider.axis;
  // A piece combines again the rows that it shares with the next, so it is several windows long.
  const int64_t least_rows = 4 * axis.taps;
  const int64_t strip =
      std::min(slider.stride, std::max<int64_t>(16, kWidePieceFloats / least_rows / 16 * 16));
  const int64_t rows = std::max(least_rows, kWidePieceFloats / strip);
  return {strip, std::min(axis.output, CeilDiv(axis.extent(), rows)),
          static_cast<double>(std::min(rows, axis.extent()) * (strip + 4))};
}

// Strips are as wide as leaves a task for each thread. No result depends on their width.
Cut CutForCores(const Context& context, const Slider& slider, int64_t outer) {
  const Axis& axis = slider.axis;
  const int64_t pieces = CeilDiv(axis.output, slider.WindowsInGroup());
  const double rows = static_cast<double>(std::min(axis.taps, axis.input));
  const double all = 0.25 * rows * static_cast<double>(outer * pieces * slider.stride);
  const int64_t strips = std::max(CeilDiv(context.TeamFor(all).ThreadsFor(all), outer * pieces),
                                  CeilDiv(slider.stride, kMostStrip));
  const int64_t strip = std::max(kLeastStrip, RoundUp(CeilDiv(slider.stride, strips), 16));
  return {strip, pieces, 0.25 * rows * static_cast<double>(std::min(strip, slider.stride) + 16)};
}

// [outer, axis.input, inner] to [outer, axis.output, inner].
void Slide(const Context& context, const Slider& slider, int64_t outer, const float* input,
           float* output) {
  const Axis& axis = slider.axis;
  const int64_t inner = slider.stride;
  const Cut cut = slider.TakesRuns() ? CutForRuns(slider) : CutForCores(context, slider, outer);
  const auto pool = slider.TakesRuns() ? &Slider::FromRuns : &Slider::FromCore;
  const int64_t strips = CeilDiv(inner, cut.strip);
  context.ParallelRanges(outer * cut.pieces * strips, cut.cycles, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t matrix = task / strips / cut.pieces;
      const int64_t column = task % strips * cut.strip;
      (slider.*pool)(input + matrix * axis.input * inner + column,
                     EvenShare(axis.output, cut.pieces, task / strips % cut.pieces),
                     std::min(cut.strip, inner - column),
                     output + matrix * axis.output * inner + column);
    }
  });
}

// Takes account of the zeros in each window, divides, and writes a part's channels to `output`.
void FinishWindows(const Context& context, const Pooling& pooling, microkernels::Source totals,
                   float* output) {
  const Geometry& g = pooling.geometry;
  const int64_t channels = totals.stride;
  const int64_t most_alike = CeilDiv(1024, channels);
  const Scratch zeros(most_alike * channels);
  std::fill_n(zeros.data(), most_alike * channels, 0.0F);
  context.ParallelRanges(
      g.output_pixels(), 1 + 0.5 * static_cast<double>(channels), [&](Range pixels) {
        for (int64_t pixel = pixels.begin, alike = 0; pixel < pixels.end; pixel += alike) {
          const int64_t y = pixel / g.x.output % g.y.output;
          const int64_t x = pixel % g.x.output;
          alike = std::min({g.x.WindowsLike(x), most_alike, pixels.end - pixel});
          const int64_t count = g.y.Covered(y, pooling.y_with_zeros).size() *
                                g.x.Covered(x, pooling.x_with_zeros).size();
          const bool has_zeros = count > g.y.Covered(y).size() * g.x.Covered(x).size();
          const float* sources[] = {totals.data + pixel * channels, zeros.data()};
          ActiveKernels().reduce.combine(
              {.rows = sources,
               .count = has_zeros ? 2 : 1,
               .divisor = pooling.average ? static_cast<float>(count) : 1,
               .maximum = !pooling.average,
               .repeats = alike,
               .row_step = channels,
               .out_step = g.output_channels},
              channels, output + pixel * g.output_channels);
        }
      });
}

}  // namespace

void PoolWideWindows(const Context& context, const Pooling& pooling, const Epilogue& epilogue,
                     const Image& input, float* output) {
  const Geometry& g = pooling.geometry;
  input.ForEachPart(0, {0, g.input_channels}, [&](microkernels::Source part, Range channels) {
    const int64_t rows = g.images * g.y.output;
    const Scratch down(g.y.Moves() ? rows * g.x.input * part.stride : 0, context.workspace());
    const Scratch across(g.x.Moves() ? rows * g.x.output * part.stride : 0, context.workspace());
    if (g.y.Moves()) {
      if (g.x.input > 0)
        Slide(context, {g.y, !pooling.average, g.x.input * part.stride}, g.images, part.data,
              down.data());
      part.data = down.data();
    }
    if (g.x.Moves()) {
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
