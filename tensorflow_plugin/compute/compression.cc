#include "tensorflow_plugin/compute/compression.h"

#include <algorithm>
#include <cmath>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/base/dtype.h"

namespace zentf::compute {
namespace {

// With a float scale and offset for each group, 4-bit weights cost 6 bits each. Groups of 64
// decode 4% faster, and raise GPT-2's perplexity by half as much again.
constexpr int64_t kInt4GroupDepth = 32;

void RoundToPairs(const float* panel, int64_t depth, int64_t width, uint32_t* words) {
  std::fill_n(words, CeilDiv(depth, 2) * width, 0);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < width; ++i) {
      words[k / 2 * width + i] |= uint32_t{BFloat16::From(panel[k * width + i]).bits} << k % 2 * 16;
    }
  }
}

// Spreads each column's levels evenly from its least value to its greatest.
bool QuantizeGroup(const float* group, int64_t depth, int64_t width, int bits, uint32_t* words,
                   float* scales) {
  const auto top = static_cast<float>((1 << bits) - 1);
  float* offsets = scales + width;
  SmallVector<float, 64> highs(group, group + width);
  SmallVector<float, 64> poison(width);
  std::copy_n(group, width, offsets);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < width; ++i) {
      const float value = group[k * width + i];
      offsets[i] = std::min(offsets[i], value);
      highs[i] = std::max(highs[i], value);
      poison[i] += value * 0;
    }
  }
  SmallVector<float, 64> inverses(width);
  for (int64_t i = 0; i < width; ++i) {
    scales[i] = (highs[i] - offsets[i]) / top;
    if (!std::isfinite(scales[i] + poison[i])) return false;
    inverses[i] = std::isnormal(scales[i]) ? 1 / scales[i] : 0;
  }
  for (int64_t k = 0; k < depth; ++k) {
    uint32_t* row = words + k * bits / 32 * width;
    for (int64_t i = 0; i < width; ++i) {
      const float level = std::min(top, (group[k * width + i] - offsets[i]) * inverses[i] + 0.5F);
      row[i] |= static_cast<uint32_t>(static_cast<int32_t>(level)) << k * bits % 32;
    }
  }
  return true;
}

}  // namespace

int64_t GroupDepth(WeightFormat format, int64_t depth) {
  return format == WeightFormat::kInt4 ? kInt4GroupDepth : depth;
}

bool CompressPanel(const float* panel, int64_t depth, int64_t width, WeightFormat format,
                   uint32_t* words, float* scales) {
  if (format == WeightFormat::kBFloat16) {
    RoundToPairs(panel, depth, width, words);
    return true;
  }
  const int bits = format == WeightFormat::kInt8 ? 8 : 4;
  const int64_t group_depth = GroupDepth(format, depth);
  const int64_t group_words = CeilDiv(group_depth * bits, 32) * width;
  for (int64_t k = 0; k < depth; k += group_depth, words += group_words, scales += 2 * width) {
    std::fill_n(words, group_words, 0);
    const int64_t rows = std::min(group_depth, depth - k);
    if (!QuantizeGroup(panel + k * width, rows, width, bits, words, scales)) return false;
  }
  return true;
}

}  // namespace zentf::compute
