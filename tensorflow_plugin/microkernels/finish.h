// Applies a Finish to a tile of sums that is still in registers.
#pragma once

#include "tensorflow_plugin/microkernels/families.h"
#include "tensorflow_plugin/simd/math.h"

namespace zentf::ZENTF_ISA {

// Calls body(value, row, vector) on each vector of a tile.
template <int kRows, int kVectors, typename Body>
ZENTF_INLINE void ForTile(Vec (&tile)[kRows][kVectors], Body body) {
  ZENTF_UNROLL for (int row = 0; row < kRows; ++row) {
    ZENTF_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      body(tile[row][vector], row, vector);
    }
  }
}

// The vectors of one row of a tile, of which only the last may be a Part.
template <int kVectors, typename Lanes>
struct TileRow {
  Lanes last;

  ZENTF_INLINE Vec Get(const float* row, int vector) const {
    return vector + 1 < kVectors ? Load(row + vector * kLanes) : Load(row + vector * kLanes, last);
  }
  ZENTF_INLINE void Put(float* row, int vector, Vec value) const {
    if (vector + 1 < kVectors) return Store(row + vector * kLanes, value);
    Store(row + vector * kLanes, value, last);
  }
};

#define ZENTF_INLINE_LAMBDA __attribute__((always_inline))

// `column` is that of the tile's first lane, and row_of(r) the output row of the tile's row r.
template <int kRows, int kVectors, typename Lanes, typename RowOf>
ZENTF_INLINE void FinishTile(Vec (&tile)[kRows][kVectors], const Finish& finish, int64_t column,
                             Lanes last, RowOf row_of) {
  const TileRow<kVectors, Lanes> lanes{last};
  if (finish.scale != nullptr) {
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec scale = lanes.Get(finish.scale + column, v);
      const Vec bias = finish.bias != nullptr ? lanes.Get(finish.bias + column, v) : -Vec{};
      ZENTF_UNROLL for (int r = 0; r < kRows; ++r) tile[r][v] = MulAdd(tile[r][v], scale, bias);
    }
  } else if (finish.bias != nullptr) {
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec bias = lanes.Get(finish.bias + column, v);
      ZENTF_UNROLL for (int r = 0; r < kRows; ++r) tile[r][v] += bias;
    }
  }
  if (finish.residual != nullptr) {
    ForTile(tile, [&](Vec& value, int r, int v) ZENTF_INLINE_LAMBDA {
      value += lanes.Get(finish.residual + row_of(r) * finish.residual_stride + column, v);
    });
  }
  if (finish.clamps) {
    const float low = finish.low;
    const float high = finish.high;
    ForTile(tile,
            [&](Vec& value, int, int) ZENTF_INLINE_LAMBDA { value = Clamp(value, low, high); });
  }
}

}  // namespace zentf::ZENTF_ISA
