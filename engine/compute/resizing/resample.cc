// Down first and then across. Going down adds whole rows, which fills the vectors and converts
// bytes as it reads them. Going across adds pixels, and a photo's three channels would leave most
// lanes idle. So a band of rows is transposed between the two: a pixel then has its channels for
// all the band's rows side by side, and going across is again a sum of rows.
#include "engine/compute/resizing/resample.h"

#include <algorithm>

#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Target;

// A multiple of every back end's lanes.
constexpr int64_t kBandRows = 16;

// From this many channels on, a pixel fills enough vectors by itself.
constexpr int64_t kManyChannels = 24;

// Neighbouring outputs share most of their input rows, and a strip of those stays in L1.
constexpr int64_t kStripWidth = 192;

// Makes `out.rows` rows of one image, from output row `first` on.
void MakeBand(const Context& context, const Resampling& resampling, const Pixels& input,
              int64_t image, int64_t first, const Target& out) {
  const auto& kernels = ActiveKernels();
  const int64_t first_input_row = image * input.shape[1], rows = out.rows;
  const microkernels::Taps* down = resampling.down.taps() + first;
  const int64_t width = resampling.to[2], pixel = resampling.to[3] * rows;
  const Scratch lowered(input.row_size() * rows, context.workspace());
  if (rows == 1) {
    input.FilterRows(first_input_row, 0, down, {lowered.data(), 0, 1, input.row_size()});
    kernels.filter.floats(lowered.data(), pixel, resampling.across.taps(),
                          {out.data, pixel, width, pixel});
    return;
  }
  const Scratch strip(rows * kStripWidth);
  for (int64_t column = 0; column < input.row_size(); column += kStripWidth) {
    const int64_t columns = std::min(kStripWidth, input.row_size() - column);
    input.FilterRows(first_input_row, column, down, {strip.data(), kStripWidth, rows, columns});
    kernels.pack.transpose({strip.data(), kStripWidth},
                           {lowered.data() + column * rows, rows, columns, rows});
  }
  const Scratch transposed(width * pixel, context.workspace());
  kernels.filter.floats(lowered.data(), pixel, resampling.across.taps(),
                        {transposed.data(), pixel, width, pixel});
  kernels.pack.transpose({transposed.data(), rows}, out);
}

}  // namespace

void Resample(const Context& context, const Resampling& resampling, const Epilogue& epilogue,
              const Pixels& input, float* output) {
  const int64_t height = resampling.to[1], width = resampling.to[2], channels = resampling.to[3];
  const int64_t row_floats = width * channels;
  const int64_t band_rows = channels >= kManyChannels ? 1 : kBandRows;
  const int64_t bands = CeilDiv(height, band_rows);
  const int64_t taps = input.row_size() * (resampling.down.most_taps() + 2) +
                       row_floats * (resampling.across.most_taps() + 2);
  const auto make_bands = [&](const Context& context, Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t image = task / bands, first = task % bands * band_rows;
      const int64_t row = image * height + first, rows = std::min(band_rows, height - first);
      const Target band = {output + row * row_floats, row_floats, rows, row_floats};
      MakeBand(context, resampling, input, image, first, band);
      const microkernels::Source scaled[] = {{band.data, band.stride},
                                             {&resampling.scale, 0, true}};
      if (resampling.scale != 1) ActiveKernels().elementwise.apply(Opcode::kMul, scaled, band);
      epilogue.Apply(row * width, 0, {band.data, channels, rows * width, channels});
    }
  };
  context.ParallelRanges(resampling.to[0] * bands,
                         static_cast<double>(band_rows * taps) / ActiveKernels().lanes, make_bands);
}

}  // namespace zentf::compute
