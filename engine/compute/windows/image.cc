#include "engine/compute/windows/image.h"

#include <algorithm>

#include "engine/runtime/context.h"

namespace zentf::compute {

void Image::Read(Range pixels, Range channels, float* to, int64_t stride) const {
  const Epilogue& formula = prologue != nullptr ? *prologue : Epilogue::Nothing();
  ForEachPart(pixels.begin, channels, [&](microkernels::Source part, Range own) {
    if (prologue == nullptr && own.size() == part.stride && own.size() == stride) {
      std::copy_n(part.data, pixels.size() * stride, to);
      return;
    }
    microkernels::ActiveKernels().elementwise.finish(
        part, formula.FinishAt(pixels.begin, own.begin),
        {to + own.begin - channels.begin, stride, pixels.size(), own.size()});
  });
  formula.Complete(pixels.begin, channels.begin, {to, stride, pixels.size(), channels.size()});
}

void Image::ReadAll(const Context& context, int64_t size, float* to) const {
  int64_t channels = 0;
  for (const Part& part : parts) channels += part.channels;
  const int64_t block = CeilDiv(4096, channels);  // Stays in L1 for the formula.
  context.ParallelRanges(size / channels, 0.5 * static_cast<double>(channels), [&](Range range) {
    for (int64_t pixel = range.begin; pixel < range.end; pixel += block) {
      Read({pixel, std::min(range.end, pixel + block)}, {0, channels}, to + pixel * channels,
           channels);
    }
  });
}

}  // namespace zentf::compute
