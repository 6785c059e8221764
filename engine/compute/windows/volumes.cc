#include "engine/compute/windows/volumes.h"

#include <algorithm>
#include <cstring>

#include "engine/compute/products/plan_gemm.h"
#include "engine/compute/windows/conv_transpose.h"
#include "engine/compute/windows/winograd.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// Frames that lie side by side are made a block at a time. So many floats stay in L3, and are work
// enough for the cores that share it.
constexpr int64_t kBlockFloats = 2 << 20;

// To stack frames copies the input once for each tap. That pays only for Winograd's sake, or where
// a pixel has so few channels that the tile would spend its time moving from tap to tap.
constexpr int64_t kLeastUnstackedChannels = 8;

// A task sums frames over so many floats of each, which stay in L2 for the next output frame.
constexpr int64_t kSummedFloats = 2 << 10;

// To rearrange and pack a filter at each call costs as much as some tens of pixels.
constexpr int64_t kLeastPixelsForOwnFilter = 256;

int64_t FramesInBlock(const Context& context, const Geometry& g) {
  const int64_t floats = kBlockFloats * CeilDiv(context.TeamFor(kUnboundedCycles).threads(), 8);
  return std::max<int64_t>(1, (context.deterministic() ? kBlockFloats : floats) /
                                  std::max<int64_t>(1, g.y.input * g.input_row()));
}

// A clip or a scan has up to four channels, for which masked vectors take five times as long.
template <int kWidth = 4>
void CopyChannels(const microkernels::Source& from, const microkernels::Target& to) {
  if constexpr (kWidth == 0) {
    ActiveKernels().elementwise.finish(from, {}, to);
  } else if (to.columns != kWidth) {
    CopyChannels<kWidth - 1>(from, to);
  } else {
    const auto [out, stride, pixels, width] = to;
    const microkernels::Source in = from;
    for (int64_t i = 0; i < pixels; ++i)
      std::memcpy(out + i * stride, in.data + i * in.stride, kWidth * sizeof(float));
  }
}

// Each group of channels gets its own from every tap. `frames` are numbered over all the outputs.
void StackFrames(const Context& context, const Convolution& conv, const Axis& z, const float* input,
                 Range frames, float* stacked) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.input_channels / z.taps;
  const int64_t width = channels / conv.groups;
  const Scratch zeros(channels);
  std::fill_n(zeros.data(), channels, 0.0F);
  context.ParallelRanges(
      frames.size() * g.y.input, 0.5 * static_cast<double>(g.input_row() + 8 * g.x.input * z.taps),
      [&](Range rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const int64_t frame = frames.begin + row / g.y.input;
          for (int64_t tap = 0; tap < z.taps; ++tap) {
            const int64_t at = z.At(frame % z.output, tap);
            const int64_t line = (frame / z.output * z.input + at) * g.y.input + row % g.y.input;
            const microkernels::Source from =
                z.Inside(at) ? microkernels::Source{input + line * g.x.input * channels, channels}
                             : microkernels::Source{zeros.data()};
            for (int64_t group = 0; group < conv.groups; ++group) {
              CopyChannels({from.data + group * width, from.stride},
                           {stacked + row * g.input_row() + (group * z.taps + tap) * width,
                            g.input_channels, g.x.input, width});
            }
          }
        }
      });
}

// The second half of a convolution whose first half has sent each input frame through every tap of
// the depth, with the taps side by side along the channels.
struct FrameSum {
  int64_t pixels;    // Of a frame.
  int64_t channels;  // Of the output.
  int64_t taps;

  // `behind` starts at input frame `first_behind`. `taps_of` lists the input frames and taps that
  // reach an output frame. The volume starts at `first_pixel` of the output.
  void Run(const Context& context, const float* behind, int64_t first_behind, Range frames,
           FunctionRef<SmallVector<Contribution>(int64_t)> taps_of, int64_t first_pixel,
           const Epilogue& epilogue, float* output) const {
    const int64_t stacked = taps * channels;
    const int64_t pieces = CeilDiv(pixels * stacked, kSummedFloats);
    const double cycles = static_cast<double>(CeilDiv(pixels, pieces) * taps * (channels + 8)) / 4;
    context.ParallelRanges(frames.size() * pieces, cycles, [&](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        // Frames vary fastest, since neighbours read the same cache lines.
        const int64_t frame = frames.begin + task % frames.size();
        const Range some = EvenShare(pixels, pieces, task / frames.size());
        SmallVector<const float*, 16> sources;
        for (const auto [position, tap] : taps_of(frame)) {
          const int64_t pixel = (position - first_behind) * pixels + some.begin;
          sources.push_back(behind + pixel * stacked + tap * channels);
        }
        const int64_t pixel = first_pixel + frame * pixels + some.begin;
        float* out = output + pixel * channels;
        ActiveKernels().reduce.combine({.rows = sources.data(),
                                        .count = std::ssize(sources),
                                        .repeats = some.size(),
                                        .row_step = stacked,
                                        .out_step = channels},
                                       channels, out);
        epilogue.Apply(pixel, 0, {out, channels, some.size(), channels});
      }
    });
  }
};

// A convolution with so few outputs leaves most of each vector idle. So every input frame goes
// through all the taps of the depth at once, as outputs that fill the vectors, and each output
// frame then sums its own.
bool SuitsSumOfFrames(const Convolution& conv, const Axis& z) {
  const Geometry& g = conv.geometry;
  return conv.groups == 1 && conv.filter.dtype == DType::kFloat && z.taps > z.stride &&
         2 * z.stride * g.output_channels <= ActiveKernels().lanes &&
         z.input * g.y.output * g.x.output >= kLeastPixelsForOwnFilter;
}

void ConvolveBySumOfFrames(const Context& context, const Convolution& conv, const Axis& z,
                           const float* input, float* output) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.input_channels / z.taps, outputs = g.output_channels;
  // From [height, width, depth, channels, outputs] to [height, width, channels, depth, outputs].
  const Scratch filter(conv.depth() * outputs, context.workspace());
  for (int64_t row = 0; row < conv.depth(); ++row) {
    const int64_t place = row / g.input_channels, tap = row % g.input_channels / channels;
    std::copy_n(static_cast<const float*>(conv.filter.data) + row * outputs, outputs,
                filter.data() + ((place * channels + row % channels) * z.taps + tap) * outputs);
  }
  PackedForms forms(false);
  Convolution flat = {{0, g.y, g.x, channels, z.taps * outputs},
                      1,
                      {filter.data(), DType::kFloat, &forms},
                      &Epilogue::Nothing()};
  const FrameSum sum = {g.y.output * g.x.output, outputs, z.taps};
  const auto taps_of = [&](int64_t frame) {
    SmallVector<Contribution> found;
    const Range taps = z.TapsInside(frame);
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) found.push_back({z.At(frame, tap), tap});
    return found;
  };
  // Blocks share some input frames, which should be a small part of each.
  const int64_t block =
      std::max(kBlockFloats / (sum.pixels * z.taps * outputs), 4 * z.reach()) / z.stride;
  for (int64_t volume = 0; volume < g.images; ++volume) {
    for (int64_t first = 0; first < z.output; first += block) {
      const Range frames = {first, std::min(z.output, first + block)};
      const int64_t begin = std::clamp<int64_t>(z.At(first, 0), 0, z.input);
      const int64_t end = std::clamp(z.At(frames.end - 1, z.taps - 1) + 1, begin, z.input);
      flat.geometry.images = end - begin;
      const Scratch behind((end - begin) * sum.pixels * z.taps * outputs, context.workspace());
      const float* from = input + (volume * z.input + begin) * g.y.input * g.x.input * channels;
      if (end > begin) ConvolveDirectly(context, flat, {from, channels}, behind.data());
      sum.Run(context, behind.data(), begin, frames, taps_of, volume * z.output * sum.pixels,
              *conv.epilogue, output);
    }
  }
}

}  // namespace

void ConvolveVolumes(const Context& context, const Convolution& conv, const Axis& z,
                     const float* input, float* output) {
  const Geometry& g = conv.geometry;
  if (SuitsSumOfFrames(conv, z)) return ConvolveBySumOfFrames(context, conv, z, input, output);
  const int64_t all = g.images * z.output;
  const int64_t channels = g.input_channels / z.taps;
  Convolution whole = conv;
  whole.geometry.images = all;
  if (z.Moves() && channels / conv.groups >= kLeastUnstackedChannels &&
      WinogradSideFor(whole) == 0) {
    whole.geometry.images = g.images;
    whole.z = z;
    return ConvolveDirectly(context, whole, {input, channels}, output);
  }
  const int64_t blocks = z.Moves() ? CeilDiv(all, FramesInBlock(context, g)) : 1;
  const Scratch stacked(z.Moves() ? CeilDiv(all, blocks) * g.y.input * g.input_row() : 0,
                        context.workspace());
  for (int64_t block = 0; block < blocks; ++block) {
    const Range frames = EvenShare(all, blocks, block);
    if (z.Moves()) StackFrames(context, conv, z, input, frames, stacked.data());
    const int64_t first_pixel = frames.begin * g.y.output * g.x.output;
    const Epilogue epilogue = conv.epilogue->From(first_pixel);
    Convolution part = conv;
    part.geometry.images = frames.size();
    part.epilogue = &epilogue;
    Convolve(context, part, {z.Moves() ? stacked.data() : input, g.input_channels},
             output + first_pixel * g.output_channels);
  }
}

// Each input frame gives its contributions through all the taps, and each output frame sums its
// own.
void ConvolveVolumesTransposed(const Context& context, const Geometry& forward, const Axis& z,
                               const Weights& filter, const Epilogue& epilogue, const float* input,
                               float* output) {
  if (!z.Moves()) {
    Geometry frames = forward;
    frames.images *= z.input;
    return ConvolveTransposed(context, frames, filter, epilogue, input, output);
  }
  const int64_t height = forward.y.input;
  const FrameSum sum = {height * forward.x.input, forward.input_channels / z.taps, z.taps};
  // Blocks share some input frames, which should be a small part of each.
  const int64_t shared = CeilDiv(z.reach(), z.stride) - 1;
  const int64_t block =
      z.stride * std::min(z.input, std::max(FramesInBlock(context, forward), 4 * shared));
  const auto convolve = [&](const Context& context, int64_t volume) {
    for (int64_t first = 0; first < z.input; first += block) {
      const Range frames = {first, std::min(z.input, first + block)};
      const Range behind = RowsBehind(z, frames);
      const Scratch stacked(behind.size() * height * forward.input_row(), context.workspace());
      Geometry part = forward;
      part.images = behind.size();
      if (part.images > 0) {
        ConvolveTransposed(
            context, part, filter, Epilogue::Nothing(),
            input + (volume * z.output + behind.begin) * forward.y.output * forward.output_row(),
            stacked.data());
      }
      sum.Run(
          context, stacked.data(), behind.begin, frames,
          [&](int64_t frame) { return ContributionsTo(z, frame); }, volume * z.input * sum.pixels,
          epilogue, output);
    }
  };
  const double each =
      ProductCycles(z.output * forward.y.output * forward.x.output, forward.output_channels,
                    forward.taps() * forward.input_channels) +
      static_cast<double>(z.input * height * forward.input_row());
  const double cycles = each * static_cast<double>(forward.images);
  const Team team = context.TeamFor(cycles);
  if (forward.images >= 3 * int64_t{team.ThreadsFor(cycles)})
    return context.Run(team.Spread(forward.images, each), convolve);
  // Too few volumes run one after another, each on all the threads.
  for (int64_t volume = 0; volume < forward.images; ++volume) convolve(context, volume);
}

}  // namespace zentf::compute
