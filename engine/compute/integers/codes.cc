#include "engine/compute/integers/codes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "engine/base/error.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

using OneRange = std::array<float, kLevelRows>;

OneRange Nudge(const Quantisation& how, float low, float high) {
  if (low == 0 && high == 0) return {0, 0, 1, 0, 0};
  const auto least = static_cast<float>(how.least), most = static_cast<float>(how.most);
  // Where the framework divides by a scale of 0 or by an infinite one, all its results are NaN.
  const float step = (high - low) / (most - least);
  const float scale = step != 0 && std::isfinite(step) ? step : NAN;
  const float inverse = (most - least) / (high - low);
  const float zero = std::round(std::clamp(least - low / scale, least, most));
  const float nudged_low = (least - zero) * scale;
  return {scale, std::floor(-nudged_low * inverse + 0.5F),
          how.kind == Quantisation::Kind::kNudgedDividing ? scale : inverse, nudged_low,
          (most - zero) * scale};
}

// The side that needs the coarser scale decides, and the other grows to fit it.
OneRange CentreOnZero(const Quantisation& how, float low, float high) {
  Require(!how.clamps || low <= high, "Invalid range: input_min ", std::to_string(low),
          " > input_max ", std::to_string(high));
  const auto least = static_cast<float>(how.least), most = static_cast<float>(how.most);
  constexpr float kLargest = std::numeric_limits<float>::max();
  const float by_low = least * low > 0 ? least / low : kLargest;
  const float by_high = most * high > 0 ? most / high : kLargest;
  const float scale = by_low < by_high ? low / least : high / most;
  if (by_low < by_high) {
    high = most * scale;
  } else {
    low = least * scale;
  }
  return {scale, how.least < 0 ? 128.0F : 0.0F, std::min(by_low, by_high),
          how.clamps ? low : -INFINITY, how.clamps ? high : INFINITY};
}

// Signed codes are stored 128 higher.
OneRange AsGiven(const Quantisation& how, float scale, float zero_point) {
  return {scale, zero_point + (how.least < 0 ? 128.0F : 0.0F), scale,
          (static_cast<float>(how.least) - zero_point) * scale,
          (static_cast<float>(how.most) - zero_point) * scale};
}

// Calls visit(offset, rows, columns) for a run of `count` values that have the same levels, as
// rows long enough for whole vectors.
void ForEachStretch(int64_t count, const auto& visit) {
  constexpr int64_t kColumns = 64;
  visit(0, count / kColumns, kColumns);
  visit(count - count % kColumns, 1, count % kColumns);
}

// The same for pixels that lie one after another.
void ForEachStretch(const Levels& levels, int64_t pixels, int64_t channels, const auto& visit) {
  levels.quantisation.per_channel ? visit(0, pixels, channels)
                                  : ForEachStretch(pixels * channels, visit);
}

}  // namespace

void Codes::WriteZeros(uint8_t* to) const {
  for (int64_t channel = 0; channel < channels; ++channel)
    to[channel] = static_cast<uint8_t>(levels.At(kLevelZeroPoint, channel));
}

void FindLevels(const Quantisation& how, const float* lows, const float* highs, int64_t count,
                float* levels) {
  const auto find = how.kind == Quantisation::Kind::kSymmetric ? CentreOnZero
                    : how.kind == Quantisation::Kind::kAffine  ? AsGiven
                                                               : Nudge;
  for (int64_t i = 0; i < count; ++i) {
    const OneRange found = find(how, lows[i], highs[i]);
    for (int row = 0; row < kLevelRows; ++row) levels[row * count + i] = found[row];
  }
}

microkernels::Span SpanOf(const Context& context, const float* values, int64_t count) {
  constexpr int64_t kBlock = 8192;
  std::vector<microkernels::Span> of_blocks(CeilDiv(count, kBlock));
  context.ParallelRanges(std::ssize(of_blocks), 0.15 * kBlock, [&](Range blocks) {
    for (int64_t block = blocks.begin; block < blocks.end; ++block)
      of_blocks[block] = ActiveKernels().codes.span(values + block * kBlock,
                                                    std::min(kBlock, count - block * kBlock));
  });
  return Joined(of_blocks);
}

microkernels::Span Joined(std::span<const microkernels::Span> spans) {
  microkernels::Span all;
  for (const microkernels::Span& each : spans) {
    if (std::isnan(each.low)) return each;
    all = {std::min(all.low, each.low), std::max(all.high, each.high)};
  }
  return all;
}

void ForEachPixelBlock(const Context& context, int64_t pixels, int64_t channels,
                       FunctionRef<void(const Context&, Range)> visit) {
  if (channels == 0) return;
  const int64_t block = std::max<int64_t>(4, 4096 / channels);
  context.ParallelRanges(pixels, static_cast<double>(channels),
                         [&](const Context& context, Range some) {
                           for (int64_t pixel = some.begin; pixel < some.end; pixel += block)
                             visit(context, {pixel, std::min(some.end, pixel + block)});
                         });
}

void RoundToLevels(const Context& context, const float* from, int64_t pixels, int64_t channels,
                   const Levels& levels, float* to) {
  ForEachPixelBlock(context, pixels, channels, [&](const Context& /*context*/, Range some) {
    const auto round = [&](int64_t offset, int64_t rows, int64_t columns) {
      const int64_t at = some.begin * channels + offset;
      ActiveKernels().codes.round_to_levels({from + at, columns}, levels,
                                            {to + at, columns, rows, columns});
    };
    ForEachStretch(levels, some.size(), channels, round);
  });
}

void Dequantise(const Context& context, const Codes& from, int64_t pixels, float* to) {
  ForEachPixelBlock(context, pixels, from.channels, [&](const Context& /*context*/, Range some) {
    Dequantise(from, some, to + some.begin * from.channels);
  });
}

bool AddCodes(const Context& context, const Codes& a, const Codes& b, int64_t count,
              const Codes& to) {
  constexpr float kMostRatio = 256;  // The sums then round by less than a hundredth of a code.
  const auto scale = [&](const Codes& codes) {
    return codes.levels.At(kLevelScale, 0) / to.levels.At(kLevelScale, 0);
  };
  const auto zero = [&](const Codes& codes) { return codes.levels.At(kLevelZeroPoint, 0); };
  if (!(std::abs(scale(a)) + std::abs(scale(b)) <= kMostRatio)) return false;
  const microkernels::CodeSum sum = {scale(a), scale(b), -zero(a) * scale(a) - zero(b) * scale(b),
                                     static_cast<int32_t>(zero(to))};
  context.ParallelRanges(CeilDiv(count, kCacheLine), 0.3 * kCacheLine, [&](Range lines) {
    const int64_t first = lines.begin * kCacheLine,
                  end = std::min<int64_t>(count, lines.end * kCacheLine);
    ActiveKernels().codes.add(a.data + first, b.data + first, sum, end - first, to.data + first);
  });
  return true;
}

void Dequantise(const Codes& from, Range pixels, float* to) {
  const auto convert = [&](int64_t offset, int64_t rows, int64_t columns) {
    ActiveKernels().codes.dequantise({from.From(pixels.begin).data + offset, columns}, from.levels,
                                     {to + offset, columns, rows, columns});
  };
  ForEachStretch(from.levels, pixels.size(), from.channels, convert);
}

void Quantise(const microkernels::Source& from, const Codes& to, Range pixels, Range channels) {
  const auto quantise = ActiveKernels().codes.quantise;
  const microkernels::CodeTarget block = to.Block(pixels, channels);
  bool are_numbers = true;
  if (from.stride == to.channels && channels.size() == to.channels) {
    const auto convert = [&](int64_t offset, int64_t rows, int64_t columns) {
      are_numbers &= quantise({from.data + offset, columns}, to.levels,
                              {block.data + offset, columns, rows, columns});
    };
    ForEachStretch(to.levels, pixels.size(), to.channels, convert);
  } else {
    are_numbers = quantise(from, to.levels.From(channels.begin), block);
  }
  Require(are_numbers, "No integer stands for NaN");
}

}  // namespace zentf::compute
