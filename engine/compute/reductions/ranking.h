// Scores with their indices, as integers that sort in the order of stock's TopKV2.
#pragma once

#include <bit>
#include <cstdint>

namespace zentf::compute {

// Ascends as the score descends, and among equals with the index. Both zeros are equal, so the
// lowest bit keeps their sign.
using Ranked = uint64_t;

inline Ranked Rank(float score, int64_t index) {
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);
  const uint64_t rank = bits >> 31 != 0 ? bits : ~bits & INT32_MAX;
  return rank << 32 | static_cast<uint64_t>(index) << 1 | std::bit_cast<uint32_t>(score) >> 31;
}

inline int32_t IndexOf(Ranked ranked) { return static_cast<int32_t>(ranked >> 1 & INT32_MAX); }

inline float ScoreOf(Ranked ranked) {
  const auto rank = static_cast<uint32_t>(ranked >> 32);
  const uint32_t bits = rank >> 31 != 0 ? rank : ~rank & INT32_MAX;
  return std::bit_cast<float>(bits | static_cast<uint32_t>(ranked) << 31);
}

}  // namespace zentf::compute
