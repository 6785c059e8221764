// Turns rows of floats into the codes that the tiles of integer_gemm.cc read.
#pragma once

#include <cstring>

#include "engine/microkernels/families.h"
#include "engine/simd/integers.h"

namespace zentf::ZENTF_ISA {

// A word of weights has kPerWord of them. If that is 8, each 8 codes become a word of the even
// places and a word of the odd ones.
template <int kPerWord>
void Narrow(const float* row, int64_t depth, const Quantiser& how, int32_t* words, float* sums,
            int64_t sums_stride) {
  using Narrows = int8_t __attribute__((vector_size(kLanes)));
  using Halves = int16_t __attribute__((vector_size(2 * kLanes)));
  // Adding 1.5 * 2^23 rounds to the nearest integer.
  const Vec rounder = Splat(how.rounds ? 0x1.8p23F : 0), factor = Splat(how.factor);
  const Vec lowest = Splat(INT8_MIN), highest = Splat(INT8_MAX);
  const Ints place = LaneNumbers() % kPerWord, half = SplatWord(kPerWord / 2);
  const Ints order = LaneNumbers() - place + place % half * 2 + place / half;
  const int64_t group_depth = how.group_depth;
  auto* out = reinterpret_cast<int8_t*>(words);
  for (const float* end = row + depth; row != end;) {
    Vec sum = {};
    for (const float* stop = row + group_depth; row != stop; row += kLanes, out += kLanes) {
      Vec values;
      if constexpr (kPerWord == 4) {
        values = Load(row);
      } else if constexpr (kLanes >= kPerWord) {
        values = Permute(Load(row), order);
      } else {  // A word spans two vectors.
        const float* first = (stop - row) % kPerWord == 0 ? row : row - kLanes + 1;
        for (int64_t lane = 0; lane < kLanes; ++lane) values[lane] = first[2 * lane];
      }
      values = values * factor + rounder - rounder;
      // It saturates as schema::Cast does, for which a NaN and a huge value are the lowest.
      const Vec clamped = Min(Max(values, lowest), highest);
      const Ints codes = __builtin_convertvector(values < 0x1p31F ? clamped : lowest, Ints);
      sum += __builtin_convertvector(codes, Vec);
      // Before AVX-512, GCC narrows vectors only by halves, and otherwise lane by lane.
      const Narrows narrow =
          kLanes < 16 ? __builtin_convertvector(__builtin_convertvector(codes, Halves), Narrows)
                      : __builtin_convertvector(codes, Narrows);
      std::memcpy(out, &narrow, sizeof(narrow));
    }
    *sums = SumOfLanes(sum)[0];
    sums += sums_stride;
  }
}

// Six passes of sums and differences: within the vectors, and then between them.
inline void Hadamard(float* values, int64_t count) {
  constexpr int kVectors = kRotatedRun / kLanes;
  for (const float* end = values + count; values != end; values += kRotatedRun) {
    Vec run[kVectors];
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
      run[v] = Load(values + v * kLanes);
      ZENTF_UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
        const Vec signs = (LaneNumbers() & distance) != 0 ? Splat(-1) : Splat(1);
        run[v] = MulAdd(run[v], signs, Permute(run[v], LaneNumbers() ^ distance));
      }
    }
    ZENTF_UNROLL for (int distance = 1; distance < kVectors; distance *= 2) {
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
        if ((v & distance) != 0) continue;
        const Vec low = run[v], high = run[v + distance];
        run[v] = low + high;
        run[v + distance] = low - high;
      }
    }
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) Store(values + v * kLanes, run[v]);
  }
}

// A row is padded to whole cache lines, so its last vector may be read whole.
template <bool kAddsPairs>
int32_t* FindLargeWords(const int32_t* words, int64_t count, int32_t* places) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Vec))));
  using Pairs = int16_t __attribute__((vector_size(sizeof(Vec))));
  for (int32_t at = 0; at < count; at += kLanes) {
    Bytes codes;
    std::memcpy(&codes, words + at, sizeof(codes));
    // Without their sign, 127, -128 and -127 are neighbours.
    auto are_large = reinterpret_cast<Pairs>(codes - INT8_MAX <= 2);
    if constexpr (kAddsPairs) {
      const auto pairs = reinterpret_cast<Pairs>(codes);
      const Pairs sums = ((pairs & UINT8_MAX) ^ 128) - 128 + (pairs >> 8);
      are_large |= (sums > 128) | (sums < -128);
    }
    for (auto found = BitsFor(reinterpret_cast<Ints>(are_large) != 0); found != 0;
         found &= found - 1) {
      if (const int32_t place = at + __builtin_ctz(found); place < count) *places++ = place;
    }
  }
  return places;
}

inline void SummariseRuns(int32_t* words, int64_t count) {
  // A run has the same length on every instruction set.
  using Run = uint32_t __attribute__((vector_size(kRunWords * 4)));
  using Pairs = int16_t __attribute__((vector_size(sizeof(Run))));
  const auto add_up = [](Run& lanes) ZENTF_INLINE_LAMBDA {
    lanes += __builtin_shufflevector(lanes, lanes, 4, 5, 6, 7, 0, 1, 2, 3);
    lanes += __builtin_shufflevector(lanes, lanes, 2, 3, 0, 1, 6, 7, 4, 5);
    lanes += __builtin_shufflevector(lanes, lanes, 1, 0, 3, 2, 5, 4, 7, 6);
  };
  int32_t* const summary = words + count;
  Run largest = {};
  int32_t total = 0;
  for (int64_t run = 0; run < count / kRunWords; ++run) {
    Pairs pairs;
    std::memcpy(&pairs, words + run * kRunWords, sizeof(pairs));
    const Pairs first = ((pairs & UINT8_MAX) ^ 128) - 128, second = pairs >> 8;
    // The squares of a pair that cannot saturate sum to less than 2^15.
    const auto squares = reinterpret_cast<Run>(first * first + second * second);
    for (Run half : {squares & 0xffff, squares >> 16}) {
      add_up(half);
      largest = half > largest ? half : largest;
    }
    // Made positive, so that the two halves can be added up as one word.
    constexpr int16_t kBias = 128;
    auto sums = reinterpret_cast<Run>(first + second + kBias);
    add_up(sums);
    const int32_t low = static_cast<int32_t>(sums[0] & 0xffff) - kBias * kRunWords;
    const int32_t high = static_cast<int32_t>(sums[0] >> 16) - kBias * kRunWords;
    const auto start = [](int32_t sum) -> uint32_t {
      return static_cast<uint16_t>(-kCentreOfBytes * sum);
    };
    summary[kRunStarts + run] = static_cast<int32_t>(start(low) | start(high) << 16);
    total += low + high;
  }
  summary[kRunSquareNorm] = static_cast<int32_t>(largest[0]);
  summary[kRunOffset] = kCentreOfBytes * total;
}

}  // namespace zentf::ZENTF_ISA
