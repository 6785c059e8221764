// One product gives every input pixel's contribution through every tap, so no multiplication meets
// an inserted zero. Each output pixel then gathers its few contributions.
#include "engine/compute/windows/conv_transpose.h"

#include <algorithm>

#include "engine/compute/products/matmul.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// Output pixels of a row, a stride apart, that one call of the kernel sums: the contributions to
// each lie `step` floats beyond those to the one before.
struct PixelRun {
  int64_t first;
  SmallVector<int64_t> offsets;  // Of the contributions to the first, in a row of the products.
  int64_t pixels = 1;
  int64_t step = 0;
};

// A row of the products has `columns` for each position, and among them `channels` for each tap.
std::vector<PixelRun> RunsAlong(const Axis& x, int64_t columns, int64_t channels) {
  std::vector<PixelRun> runs;
  for (int64_t phase = 0; phase < std::min(x.stride, x.input); ++phase) {
    for (int64_t i = phase; i < x.input; i += x.stride) {
      SmallVector<int64_t> offsets;
      for (const auto [position, tap] : ContributionsTo(x, i))
        offsets.push_back(position * columns + tap * channels);
      if (i > phase && offsets.size() == runs.back().offsets.size()) {
        PixelRun& run = runs.back();
        const int64_t step =
            run.pixels > 1 || offsets.empty() ? run.step : offsets[0] - run.offsets[0];
        const auto follows = [&](int64_t now, int64_t first) {
          return now == first + run.pixels * step;
        };
        if (std::ranges::equal(offsets, run.offsets, follows)) {
          run.step = step;
          ++run.pixels;
          continue;
        }
      }
      runs.push_back({i, offsets});
    }
  }
  return runs;
}

}  // namespace

SmallVector<Contribution> ContributionsTo(const Axis& axis, int64_t index) {
  SmallVector<Contribution> found;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t distance = index + axis.pad - tap * axis.dilation;
    if (distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < axis.output) {
      found.push_back({distance / axis.stride, tap});
    }
  }
  return found;
}

Range RowsBehind(const Axis& axis, Range rows) {
  const int64_t end = std::min(axis.output, (rows.end - 1 + axis.pad) / axis.stride + 1);
  const int64_t nearest = std::max<int64_t>(0, rows.begin + axis.pad - axis.reach() + 1);
  return {std::min(end, CeilDiv(nearest, axis.stride)), end};
}

void ConvolveTransposed(const Context& context, const Geometry& forward, const Weights& filter,
                        const Epilogue& epilogue, const float* input, float* output) {
  const Axis& y = forward.y;
  const Axis& x = forward.x;
  const int64_t depth = forward.output_channels;
  const int64_t channels = forward.input_channels;
  const int64_t columns = forward.taps() * channels;
  PackedForms own_forms;
  const PackedMatrix& packed =
      (filter.forms != nullptr ? *filter.forms : own_forms)
          .Get(context, {PackedForms::Key::Layout::kTransposed}, [&]() -> PackedForms::Matrices {
            const Matrix matrix = {filter.data, depth, columns, 1, depth, filter.dtype};
            return {filter.forms != nullptr ? Pack(context, matrix)
                                            : PackForOneCall(context, matrix)};
          })[0];
  const std::vector<PixelRun> across = RunsAlong(x, columns, channels);

  // A band's contributions should fit in L2, unless it would then mostly repeat its neighbours'.
  const int64_t fitting = GetCpu().l2_bytes / 2 / std::max<int64_t>(1, x.output * columns * 4);
  const int64_t shared = CeilDiv(y.reach(), y.stride) - 1;
  const int64_t band_rows = y.stride * std::max({fitting, 8 * shared, CeilDiv(96, x.output + 1)});
  const int64_t bands = CeilDiv(y.input, band_rows);
  const auto run_band = [&](const Context& context, int64_t task) {
    const int64_t image = task / bands;
    const Range rows = EvenShare(y.input, bands, task % bands);
    const Range behind = RowsBehind(y, rows);
    const Scratch products(behind.size() * x.output * columns, context.workspace());
    Multiply(context, {.a = {input + (image * y.output + behind.begin) * forward.output_row(),
                             behind.size() * x.output, depth, depth},
                       .b = &packed,
                       .c = products.data(),
                       .c_stride = columns});
    context.ParallelRanges(rows.size(), static_cast<double>(forward.input_row()), [&](Range some) {
      SmallVector<const float*, 16> sources;
      for (int64_t row = rows.begin + some.begin; row < rows.begin + some.end; ++row) {
        const int64_t first = (image * y.input + row) * x.input;
        const SmallVector<Contribution> down = ContributionsTo(y, row);
        for (const PixelRun& run : across) {
          sources.resize(0);
          for (const auto [position, tap] : down) {
            const float* line = products.data() + (position - behind.begin) * x.output * columns +
                                tap * x.taps * channels;
            for (const int64_t offset : run.offsets) sources.push_back(line + offset);
          }
          microkernels::ActiveKernels().reduce.combine({.rows = sources.data(),
                                                        .count = std::ssize(sources),
                                                        .repeats = run.pixels,
                                                        .row_step = run.step,
                                                        .out_step = x.stride * channels},
                                                       channels,
                                                       output + (first + run.first) * channels);
        }
        epilogue.Apply(first, 0, {output + first * channels, channels, x.input, channels});
      }
    });
  };
  const double cycles = ProductCycles(forward.output_pixels(), depth, columns) +
                        static_cast<double>(forward.images * y.input * forward.input_row());
  const Team team = context.TeamFor(cycles);
  const int64_t tasks = forward.images * bands;
  if (tasks >= 3 * int64_t{team.ThreadsFor(cycles)})
    return context.Run(team.Spread(tasks, cycles / static_cast<double>(tasks)), run_band);
  // Too few bands run one after another, each on all the threads.
  for (int64_t task = 0; task < tasks; ++task) run_band(context, task);
}

}  // namespace zentf::compute
