#include "tensorflow_plugin/compute/image.h"

#include <algorithm>

#include "tensorflow_plugin/base/threads.h"

namespace zentf::compute {

void Image::Read(Range pixels, Range channels, float* to, int64_t stride) const {
  const Epilogue& formula = prologue != nullptr ? *prologue : Epilogue::Nothing();
  int64_t start = 0;
  for (const Part& part : parts) {
    const int64_t begin = std::max(start, channels.begin);
    const int64_t width = std::min(start + part.channels, channels.end) - begin;
    const float* from = part.data + pixels.begin * part.channels + begin - start;
    if (prologue == nullptr && width == part.channels && width == stride) {
      std::copy_n(from, pixels.size() * width, to);
    } else if (width > 0) {
      microkernels::ActiveKernels().elementwise.finish(
          {from, part.channels}, formula.FinishAt(pixels.begin, begin),
          {to + begin - channels.begin, stride, pixels.size(), width});
    }
    start += part.channels;
  }
  formula.Complete(pixels.begin, channels.begin, {to, stride, pixels.size(), channels.size()});
}

void Image::ReadAll(int64_t size, float* to) const {
  int64_t channels = 0;
  for (const Part& part : parts) channels += part.channels;
  const int64_t block = CeilDiv(4096, channels);  // Stays in L1 for the formula.
  ParallelRanges(size / channels, 0.5 * static_cast<double>(channels), [&](Range range) {
    for (int64_t pixel = range.begin; pixel < range.end; pixel += block) {
      Read({pixel, std::min(range.end, pixel + block)}, {0, channels}, to + pixel * channels,
           channels);
    }
  });
}

}  // namespace zentf::compute
