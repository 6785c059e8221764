// Takes a tile of sums that is still in registers through its affine map, to floats or to codes.
#pragma once

#include "engine/microkernels/finish.h"
#include "engine/microkernels/symmetric.h"
#include "engine/simd/bytes.h"

namespace zentf::ZENTF_ISA {

// `row` and `column` are those of the tile's first lane.
template <int kRows, int kVectors, typename Lanes>
ZENTF_INLINE void WriteAffine(Vec (&tile)[kRows][kVectors], const Destination& to, int64_t row,
                              int64_t column, Lanes last) {
  const TileRow<kVectors, Lanes> lanes{last};
  const auto of = [&](AffineRow which, int v) ZENTF_INLINE_LAMBDA {
    return Load(to.affine + which * to.affine_stride + column + v * kLanes);
  };
  const auto apply = [&](AffineRow which, auto operation) ZENTF_INLINE_LAMBDA {
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec operand = of(which, v);
      ZENTF_UNROLL for (int r = 0; r < kRows; ++r) tile[r][v] = operation(operand, tile[r][v]);
    }
  };
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec scale = of(kAffineScale, v), bias = of(kAffineBias, v);
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) tile[r][v] = MulAdd(tile[r][v], scale, bias);
  }

  if (to.residual != nullptr) {
    Vec scales[kVectors];
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] = of(kAffineResidualScale, v);
    const int64_t first = row * to.residual_stride + column;
    if (to.coded_residual) {
      ForTileAt(tile,
                RowWalker{static_cast<const uint8_t*>(to.residual) + first, to.residual_stride},
                [&](Vec& value, const uint8_t* at, int v) ZENTF_INLINE_LAMBDA {
                  Accumulate(value, ToFloats(LoadBytes(at + v * kLanes)), scales[v]);
                });
    } else {
      ForTileAt(tile, RowWalker{static_cast<const float*>(to.residual) + first, to.residual_stride},
                [&](Vec& value, const float* at, int v)
                    ZENTF_INLINE_LAMBDA { Accumulate(value, lanes.Get(at, v), scales[v]); });
    }
  }
  if (to.has_low) apply(kAffineLow, [](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return Max(a, b); });
  if (to.has_high) apply(kAffineHigh, [](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return Min(a, b); });

  const int64_t first = row * to.out_stride + column;
  if (!to.coded_output) {
    return ForTileAt(tile, RowWalker{static_cast<float*>(to.out) + first, to.out_stride},
                     [&](Vec& value, float* at, int v)
                         ZENTF_INLINE_LAMBDA { lanes.Put(at, v, value); });
  }
  // Where ties go upwards, the bias has a half in it.
  const auto store = [&](auto to_ints) ZENTF_INLINE_LAMBDA {
    RowWalker rows{static_cast<uint8_t*>(to.out) + first, to.out_stride};
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      Ints codes[kVectors];
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) codes[v] = to_ints(tile[r][v]);
      StoreBytes(rows(r), codes, (kVectors - 1) * kLanes + last.count);
    }
  };
  if (to.ties_to_even)
    return store([rest = to.after_rounding](Vec a)
                     ZENTF_INLINE_LAMBDA { return NearestInts(a) + rest; });
  store([](Vec a) ZENTF_INLINE_LAMBDA { return TruncatedInts(a); });
}

}  // namespace zentf::ZENTF_ISA
