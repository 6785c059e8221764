#pragma once

#include <algorithm>

#include "engine/compute/elementwise/epilogue.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// The input of a convolution or a pooling, which need not exist in memory: tensors side by side
// along the channels, with a formula applied. A block of it is made when it is needed, in the
// cache, so neither a concatenation nor what precedes a convolution costs a pass over memory.
struct Image {
  struct Part {
    const float* data;
    int64_t channels;
  };

  Image(const float* data, int64_t channels) : parts{{data, channels}} {}

  // The pixels, if they do exist as one tensor.
  const float* Whole() const {
    return parts.size() == 1 && prologue == nullptr ? parts[0].data : nullptr;
  }

  // Calls visit(source, its channels) for each part's share of `channels`, from `pixel` on.
  template <typename Visit>
  void ForEachPart(int64_t pixel, Range channels, Visit visit) const {
    int64_t start = 0;
    for (const Part& part : parts) {
      const Range own = {std::max(start, channels.begin),
                         std::min(start + part.channels, channels.end)};
      if (own.size() > 0) {
        visit({part.data + pixel * part.channels + own.begin - start, part.channels}, own);
      }
      start += part.channels;
    }
  }

  // Writes some channels of some pixels, which are numbered over all the images.
  void Read(Range pixels, Range channels, float* to, int64_t stride) const;

  // Writes all its `size` values, on all threads.
  void ReadAll(const Context& context, int64_t size, float* to) const;

  SmallVector<Part> parts;
  const Epilogue* prologue = nullptr;
};

}  // namespace zentf::compute
