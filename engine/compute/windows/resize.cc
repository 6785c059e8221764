// Across first and then down, so that enlarging does the per-pixel work only once for each input
// row, and the rest on whole rows.
#include "engine/compute/windows/resize.h"

#include <algorithm>
#include <cmath>

#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::Sample;

// In float32, as TensorFlow computes it: a more exact position would at times pick another pixel.
Sample SampleAt(const Resizing& r, size_t axis, int64_t index) {
  const int64_t corner = r.align_corners && r.to[axis] > 1 ? 1 : 0;
  const float scale =
      static_cast<float>(r.from[axis] - corner) / static_cast<float>(r.to[axis] - corner);
  const float half = r.half_pixel_centers ? 0.5F : 0;
  const float at = (static_cast<float>(index) + half) * scale - (r.nearest ? 0 : half);
  const float whole = r.nearest && r.align_corners ? std::round(at) : std::floor(at);
  const auto first = static_cast<int64_t>(whole);
  const int64_t last = r.from[axis] - 1;
  const bool between = !r.nearest && first >= 0 && first < last;
  return {std::clamp<int64_t>(first, 0, last), between ? at - whole : 0};
}

}  // namespace

void Resize(const Context& context, const Resizing& resizing, const Epilogue& epilogue,
            const float* input, float* output) {
  const int64_t height = resizing.to[1];
  const int64_t width = resizing.to[2];
  const int64_t channels = resizing.to[3];
  const int64_t row_floats = width * channels;
  const auto blend = microkernels::ActiveKernels().elementwise.blend;
  const ScratchOf<Sample> across(width);
  for (int64_t x = 0; x < width; ++x) across.data()[x] = SampleAt(resizing, 2, x);

  context.ParallelRanges(
      resizing.to[0] * height, 0.5 * static_cast<double>(row_floats), [&](Range rows) {
        const Scratch memory(2 * row_floats);
        int64_t held[] = {-1, -1};  // An even input row and an odd one, at the new width.
        const auto stretched = [&](int64_t row) {
          float* to = memory.data() + row % 2 * row_floats;
          if (held[row % 2] != row)
            blend({input + row * resizing.from[2] * channels, channels}, across.data(),
                  {to, channels, width, channels});
          held[row % 2] = row;
          return to;
        };
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          const Sample sample = SampleAt(resizing, 1, row % height);
          const int64_t first = row / height * resizing.from[1] + sample.first;
          float* out = output + row * row_floats;
          const float* upper = stretched(first);
          const Sample down = {0, sample.share};
          blend({upper, sample.share != 0 ? stretched(first + 1) - upper : 0}, &down,
                {out, 0, 1, row_floats});
          epilogue.Apply(row * width, 0, {out, channels, width, channels});
        }
      });
}

}  // namespace zentf::compute
