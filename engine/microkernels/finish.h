// Applies a Finish to a tile of sums that is still in registers.
#pragma once

#include "engine/microkernels/families.h"
#include "engine/simd/math.h"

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

// Rows that are evenly spaced.
template <typename T>
struct RowWalker {
  T* next;
  int64_t stride;

  ZENTF_INLINE T* operator()(int /*row*/) {
    T* row = next;
    Advance(next, stride);
    return row;
  }
};

template <typename T>
RowWalker(T*, int64_t) -> RowWalker<T>;

// Calls body(value, address of its row, vector) on each vector of a tile.
template <int kRows, int kVectors, typename Rows, typename Body>
ZENTF_INLINE void ForTileAt(Vec (&tile)[kRows][kVectors], Rows rows, Body body) {
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    const auto row = rows(r);
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) body(tile[r][v], row, v);
  }
}

// `column` is that of the tile's first lane. residual_rows() is called only if there is a residual,
// and gives a function from each row of the tile, in turn, to its place there.
template <int kRows, int kVectors, typename Lanes, typename ResidualRows>
ZENTF_INLINE void FinishTileWith(Vec (&tile)[kRows][kVectors], const Finish& finish, int64_t column,
                                 Lanes last, ResidualRows residual_rows) {
  const TileRow<kVectors, Lanes> lanes{last};
  for (const Term *term = finish.terms, *end = term + finish.term_count; term != end; ++term) {
    const auto apply = [&](auto operation) ZENTF_INLINE_LAMBDA {
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec operand =
            term->splat ? Splat(*term->data) : lanes.Get(term->data + finish.column + column, v);
        ZENTF_UNROLL for (int r = 0; r < kRows; ++r) tile[r][v] = operation(tile[r][v], operand);
      }
    };
    if (term->kind == Term::Kind::kMultiply) {
      apply([](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return a * b; });
    } else if (term->kind != Term::Kind::kAddResidual) {
      const uint32_t sign = term->kind == Term::Kind::kSubtract ? 0x80000000 : 0;
      apply([sign](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return a + FromBits(BitsOf(b) ^ sign); });
    } else {
      ForTileAt(tile, residual_rows(),
                [&](Vec& value, const float* row, int v)
                    ZENTF_INLINE_LAMBDA { value += lanes.Get(row, v); });
    }
  }
  if (finish.clamps) {
    // Each bound takes an FMA's slot, and a ReLU has only one.
    const Vec low = Splat(finish.low);
    ForTile(tile, [&](Vec& value, int, int) ZENTF_INLINE_LAMBDA { value = Max(low, value); });
    if (finish.high == kInfinity) return;
    const Vec high = Splat(finish.high);
    ForTile(tile, [&](Vec& value, int, int) ZENTF_INLINE_LAMBDA { value = Min(high, value); });
  }
}

// For a tile of consecutive output rows.
template <int kRows, int kVectors, typename Lanes>
ZENTF_INLINE void FinishTile(Vec (&tile)[kRows][kVectors], const Finish& finish, int64_t row,
                             int64_t column, Lanes last) {
  FinishTileWith(tile, finish, column, last, [&]() ZENTF_INLINE_LAMBDA {
    return RowWalker<const float>{finish.residual + row * finish.residual_stride + column,
                                  finish.residual_stride};
  });
}

}  // namespace zentf::ZENTF_ISA
