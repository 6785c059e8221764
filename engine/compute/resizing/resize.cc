#include "engine/compute/resizing/resize.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::Sample;

constexpr double kCyclesPerOutput = 0.5;

// Makes rows of the output. It goes across first and then down, so that enlarging does the
// per-pixel work only once for each input row, and the rest on whole rows.
class Interpolator {
 public:
  Interpolator(const Context& context, const Pixels& input, int64_t most_width)
      : input_(input),
        channels_(input.shape[3]),
        row_floats_(most_width * channels_),
        stretched_(2 * row_floats_, context.workspace()),
        widened_(input.dtype == DType::kFloat ? 0 : input.row_size(), context.workspace()) {}

  // The samples must stay as they are until the next call.
  void SampleAcross(const Sample* samples, int64_t width) {
    across_ = samples;
    width_ = width;
    held_[0] = held_[1] = -1;
  }

  void MakeRow(int64_t image, Sample sample, float* out) {
    const int64_t first = image * input_.shape[1] + sample.first;
    const float* upper = Stretched(first);
    const Sample down = {0, sample.share};
    blend_({upper, sample.share != 0 ? Stretched(first + 1) - upper : 0}, &down,
           {out, 0, 1, width_ * channels_});
  }

 private:
  const float* Stretched(int64_t row) {
    float* to = stretched_.data() + row % 2 * row_floats_;
    if (std::exchange(held_[row % 2], row) != row)
      blend_({InFloats(row), channels_}, across_, {to, channels_, width_, channels_});
    return to;
  }

  const float* InFloats(int64_t row) const {
    if (input_.dtype == DType::kFloat)
      return static_cast<const float*>(input_.data) + row * input_.row_size();
    // Only the pixels between the outermost samples, since a crop may be small.
    const auto [left, right] = std::minmax(across_[0].first, across_[width_ - 1].first);
    const int64_t first = left * channels_, end = std::min(right + 2, input_.shape[2]) * channels_;
    constexpr float kWhole = 1;
    const microkernels::Taps itself = {0, 1, &kWhole};
    input_.FilterRows(row, first, &itself, {widened_.data() + first, 0, 1, end - first});
    return widened_.data();
  }

  const Pixels& input_;
  const int64_t channels_;
  const int64_t row_floats_;
  const Scratch stretched_;  // An even input row and an odd one, at the new width.
  const Scratch widened_;
  const decltype(microkernels::ElementwiseKernels::blend) blend_ =
      microkernels::ActiveKernels().elementwise.blend;
  const Sample* across_ = nullptr;
  int64_t width_ = 0;
  int64_t held_[2] = {-1, -1};
};

Sample SampleAt(float place, int64_t inputs, bool nearest, bool rounds) {
  const float whole = nearest && rounds ? std::round(place) : std::floor(place);
  const auto first = static_cast<int64_t>(whole);
  const bool between = !nearest && first >= 0 && first < inputs - 1;
  return {std::clamp<int64_t>(first, 0, inputs - 1), between ? place - whole : 0};
}

Sample ResizedSample(const Resizing& r, const Pixels& input, size_t axis, int64_t index) {
  const float half = r.half_pixel_centers ? 0.5F : 0;
  const float spacing = SpacingOf(input.shape[axis], r.to[axis], r.align_corners);
  return SampleAt((static_cast<float>(index) + half) * spacing - (r.nearest ? 0 : half),
                  input.shape[axis], r.nearest, r.align_corners);
}

// None if it lies outside the image. The first and the last sample lie on the box's edges.
std::optional<Sample> CroppedSample(const Cropping& c, const Pixels& input, int64_t box,
                                    size_t axis, int64_t index) {
  const float from = c.boxes[4 * box + axis - 1], to = c.boxes[4 * box + axis + 1];
  const auto last = static_cast<float>(input.shape[axis] - 1);
  const auto gaps = static_cast<float>(c.to[axis] - 1);
  const float place = gaps > 0
                          ? from * last + static_cast<float>(index) * ((to - from) * last / gaps)
                          : 0.5F * (from + to) * last;
  if (!(place >= 0 && place <= last)) return std::nullopt;
  return SampleAt(place, input.shape[axis], c.nearest, true);
}

// Gives the columns that lie inside the image. They are consecutive, as the places are in order.
Range SampleBox(const Cropping& cropping, const Pixels& input, int64_t box, Sample* samples) {
  Range inside = {};
  for (int64_t x = 0; x < cropping.to[2]; ++x) {
    const std::optional<Sample> sample = CroppedSample(cropping, input, box, 2, x);
    if (!sample) continue;
    samples[x] = *sample;
    inside = {inside.size() > 0 ? inside.begin : x, x + 1};
  }
  return inside;
}

}  // namespace

void Resize(const Context& context, const Resizing& resizing, const Epilogue& epilogue,
            const Pixels& input, float* output) {
  const int64_t height = resizing.to[1], width = resizing.to[2], channels = resizing.to[3];
  const ScratchOf<Sample> across(width);
  for (int64_t x = 0; x < width; ++x) across.data()[x] = ResizedSample(resizing, input, 2, x);

  const auto make_rows = [&](const Context& context, Range rows) {
    Interpolator interpolator(context, input, width);
    interpolator.SampleAcross(across.data(), width);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* out = output + row * width * channels;
      interpolator.MakeRow(row / height, ResizedSample(resizing, input, 1, row % height), out);
      epilogue.Apply(row * width, 0, {out, channels, width, channels});
    }
  };
  context.ParallelRanges(resizing.to[0] * height,
                         kCyclesPerOutput * static_cast<double>(width * channels), make_rows);
}

void Crop(const Context& context, const Cropping& cropping, const Epilogue& epilogue,
          const Pixels& input, float* output) {
  const int64_t height = cropping.to[1], width = cropping.to[2], channels = cropping.to[3];
  const auto make_rows = [&](const Context& context, Range rows) {
    Interpolator interpolator(context, input, width);
    const ScratchOf<Sample> across(width);
    Range inside = {};
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t box = row / height;
      if (row == rows.begin || row % height == 0) {
        inside = SampleBox(cropping, input, box, across.data());
        interpolator.SampleAcross(across.data() + inside.begin, inside.size());
      }
      const std::optional<Sample> down = CroppedSample(cropping, input, box, 1, row % height);
      const Range sampled = down ? inside : Range{};
      float* out = output + row * width * channels;
      std::fill(out, out + sampled.begin * channels, cropping.outside);
      if (down && sampled.size() > 0)
        interpolator.MakeRow(cropping.images[box], *down, out + sampled.begin * channels);
      std::fill(out + sampled.end * channels, out + width * channels, cropping.outside);
      epilogue.Apply(row * width, 0, {out, channels, width, channels});
    }
  };
  context.ParallelRanges(cropping.to[0] * height,
                         kCyclesPerOutput * static_cast<double>(width * channels), make_rows);
}

}  // namespace zentf::compute
