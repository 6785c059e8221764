// Fetches the next panel of B a little at a time, under the arithmetic of this one's tiles.
#pragma once

#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {

// Steps along the depth in one turn of a tile's loop, and the lines prefetched in it: half as many
// as it reads, so that two tiles of rows can fetch all of the next panel.
inline constexpr int kSteps = 4;
constexpr int PrefetchLines(int vectors) { return (kSteps * vectors * sizeof(Vec) + 127) / 128; }

// Walks over the upcoming bytes at the pace that reaches their end with the last tile.
struct Prefetcher {
  const char* next;
  int64_t pace;

  // For a product whose tiles take so many turns in all.
  static Prefetcher Over(const void* upcoming, int64_t bytes, int64_t turns, int vectors) {
    const int64_t fastest = int64_t{PrefetchLines(vectors)} * 64;
    const int64_t pace = bytes / (turns + 1) + 1;
    return {static_cast<const char*>(upcoming), pace < fastest ? pace : fastest};
  }
};

// The share of one step of a turn.
template <int kLines>
ZENTF_INLINE void PrefetchInStep(const char* upcoming, int step) {
  if (step < kLines) __builtin_prefetch(upcoming + step * 64, 0, 2);
  if (step + kSteps < kLines) __builtin_prefetch(upcoming + (step + kSteps) * 64, 0, 2);
}

template <int kRows, int kVectors>
ZENTF_INLINE void PrefetchTile(const float* at, int64_t stride) {
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r, Advance(at, stride)) {
    ZENTF_UNROLL for (int column = 0; column < kVectors * kLanes; column += 16)
        __builtin_prefetch(at + column);
  }
}

// Of the next tile. A very short one waits on loads, so the last two share their rows evenly.
ZENTF_INLINE int64_t TileHeight(int64_t rows_left, int64_t most) {
  return rows_left >= 2 * most ? most : rows_left > most ? (rows_left + 1) / 2 : rows_left;
}

}  // namespace zentf::ZENTF_ISA
