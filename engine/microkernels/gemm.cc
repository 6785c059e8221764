// The register tile under every matrix product and convolution.
#include <utility>

#include "engine/microkernels/finish.h"
#include "engine/microkernels/prefetcher.h"

namespace zentf::ZENTF_ISA {
namespace {

// One register holds A's value and one each of B's vectors; the rest hold sums. More than eight
// rows would not leave a general register for each row's address.
constexpr int TileRows(int vectors) {
  const int fitting = (kRegisters - 1 - vectors) / vectors;
  return fitting < 8 ? fitting : 8;
}

// With 16 registers, 4 x 3 vectors serves widths such as 24 that 6 x 2 would pad.
constexpr int kWidestTile = kPanelVectors < 3 ? 3 : kPanelVectors;

using MultiplyAdd = void (*)(Vec& sum, Vec a, Vec b);

template <MultiplyAdd kMulAdd, int kRows, int kVectors>
ZENTF_INLINE void Step(const float* const (&a)[kRows], int64_t k, const float* b,
                       Vec (&sums)[kRows][kVectors]) {
  Vec weights[kVectors];
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Load(b + v * kLanes);
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec value = Splat(a[r][k]);
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) kMulAdd(sums[r][v], value, weights[v]);
  }
}

template <int kRows, int kVectors, typename Lanes>
ZENTF_INLINE void WriteTile(const PanelProduct& product, int64_t row, Vec (&sums)[kRows][kVectors],
                            Lanes last) {
  const TileRow<kVectors, Lanes> lanes{last};
  const RowWalker<float> c = {product.c + row * product.c_stride, product.c_stride};
  if (product.accumulate) {
    ForTileAt(sums, c,
              [&](Vec& sum, float* at, int v) ZENTF_INLINE_LAMBDA { sum += lanes.Get(at, v); });
  }
  FinishTile(sums, product.finish, row, 0, last);
  ForTileAt(sums, c,
            [&](Vec& sum, float* at, int v) ZENTF_INLINE_LAMBDA { lanes.Put(at, v, sum); });
}

// Eight sums in flight hide the latency of an FMA, so a small tile keeps two sets.
template <MultiplyAdd kMulAdd, int kRows, int kVectors, int kSets = (kRows * kVectors <= 4 ? 2 : 1)>
void Tile(const PanelProduct& product, int64_t row, Prefetcher& prefetcher) {
  if constexpr (kSets > 1) {
    if (product.uniform) return Tile<kMulAdd, kRows, kVectors, 1>(product, row, prefetcher);
  }
  // The lines that the tile will end on arrive while it computes.
  PrefetchTile<kRows, kVectors>(product.c + row * product.c_stride, product.c_stride);
  if (const Finish& finish = product.finish;
      finish.residual != nullptr && finish.residual != product.c) {
    PrefetchTile<kRows, kVectors>(finish.residual + row * finish.residual_stride,
                                  finish.residual_stride);
  }

  // A single row is bound by its loads, whose slots the prefetches would take.
  constexpr int kLines = kRows == 1 ? 0 : PrefetchLines(kVectors);
  Vec sums[kSets][kRows][kVectors];
  ZENTF_UNROLL for (int set = 0; set < kSets; ++set) {
    ForTile(sums[set], [](Vec& sum, int, int) ZENTF_INLINE_LAMBDA { sum = Vec{}; });
  }

  const float* b = product.b;
  const int64_t b_stride = product.b_stride;
  const char* upcoming = prefetcher.next;
  const int64_t pace = prefetcher.pace;
  for (int64_t s = 0; s < product.segment_count; ++s) {
    // Rows point at the segment's end and k counts up to zero, which saves the loop a register.
    const Segment segment = product.segments[s];
    const float* end = segment.first_row + segment.depth;
    const float* a[kRows];
    if (const int64_t* offsets = product.row_offsets) {
      Advance(offsets, row);
      ZENTF_UNROLL for (int r = 0; r < kRows; ++r) a[r] = end + offsets[r];
    } else {
      RowWalker<const float> rows = {end + row * segment.stride, segment.stride};
      ZENTF_UNROLL for (int r = 0; r < kRows; ++r) a[r] = rows(r);
    }
    int64_t k = -segment.depth;
    for (; k <= -kSteps; k += kSteps, upcoming += pace) {
      ZENTF_UNROLL for (int step = 0; step < kSteps; ++step, Advance(b, b_stride)) {
        PrefetchInStep<kLines>(upcoming, step);
        Step<kMulAdd>(a, k + step, b, sums[step % kSets]);
      }
    }
    _Pragma("GCC unroll 1") for (; k < 0; ++k, b += b_stride) Step<kMulAdd>(a, k, b, sums[0]);
  }
  prefetcher.next = upcoming;

  if constexpr (kSets == 2) {
    ForTile(sums[0], [&](Vec& sum, int r, int v) ZENTF_INLINE_LAMBDA { sum += sums[1][r][v]; });
  }
  // Without mask registers, a Part is worth avoiding.
  const auto last = static_cast<int>(product.columns - (kVectors - 1) * kLanes);
  if (kRegisters < 32 && last == kLanes) return WriteTile(product, row, sums[0], Whole());
  WriteTile(product, row, sums[0], Part(last));
}

template <MultiplyAdd kMulAdd, int kVectors, int... kRowsLessOne>
void Tiles(const PanelProduct& product, std::integer_sequence<int, kRowsLessOne...> /*heights*/) {
  static constexpr decltype(&Tile<kMulAdd, 1, kVectors>) kByHeight[] = {
      &Tile<kMulAdd, kRowsLessOne + 1, kVectors>...};
  constexpr int64_t kRows = sizeof...(kRowsLessOne);

  Prefetcher prefetcher{reinterpret_cast<const char*>(product.b), 0};
  if (product.upcoming_bytes > 0) {
    int64_t turns = 0;
    for (int64_t s = 0; s < product.segment_count; ++s) turns += product.segments[s].depth / kSteps;
    turns *= (product.rows + kRows - 1) / kRows;
    prefetcher = Prefetcher::Over(product.upcoming, product.upcoming_bytes, turns, kVectors);
  }

  for (int64_t row = 0; row < product.rows;) {
    const int64_t height = TileHeight(product.rows - row, kRows);
    kByHeight[height - 1](product, row, prefetcher);
    row += height;
  }
}

template <MultiplyAdd kMulAdd, int kVectors = kWidestTile>
void Multiply(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanes) return Multiply<kMulAdd, kVectors - 1>(product);
  }
  Tiles<kMulAdd, kVectors>(product, std::make_integer_sequence<int, TileRows(kVectors)>());
}

#if defined(ZENTF_HAS_BFLOAT16)
void RoundRowToPairs(const float* from, int64_t count, float* to) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, from += 2 * kLanes, to += kLanes) {
    Store(to, RoundToPairs(Load(from), Load(from + kLanes)));
  }
  const int left = static_cast<int>(count);
  const Vec first = Load(from, Part(left < kLanes ? left : kLanes));
  const Vec second = left > kLanes ? Load(from + kLanes, Part(left - kLanes)) : Vec{};
  Store(to, RoundToPairs(first, second), Part((left + 1) / 2));
}
#endif

}  // namespace

constinit const GemmKernels kGemm = {
    .panel_vectors = kPanelVectors,
    .widest_tile = kWidestTile,
    .tile_rows = {0, TileRows(1), TileRows(2), TileRows(3), TileRows(4)},
    .multiply = Multiply<Accumulate>,
#if defined(ZENTF_HAS_BFLOAT16)
    .multiply_pairs = Multiply<AccumulatePairs>,
    .round_to_pairs = RoundRowToPairs,
#else
    .multiply_pairs = nullptr,
    .round_to_pairs = nullptr,
#endif
};

}  // namespace zentf::ZENTF_ISA
