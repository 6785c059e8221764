// The register tile for symmetric integer weights. Its sums are exact on every instruction set.
#include <cstring>

#include "engine/microkernels/destination.h"
#include "engine/microkernels/prefetcher.h"
#include "engine/simd/integers.h"

namespace zentf::ZENTF_ISA {
namespace {

// sums += the products within each lane of a word of A and of a vector of B's words.
using Dot = void (*)(Ints& sums, Ints a, Ints b);

ZENTF_INLINE Ints WordAt(const uint8_t* at) {
  int32_t word = 0;
  std::memcpy(&word, at, sizeof(word));
  return SplatWord(word);
}

template <Dot kDot, int kRows, int kVectors>
ZENTF_INLINE void DotStep(const uint8_t* const (&a)[kRows], int64_t at, const float* b,
                          Ints (&sums)[kRows][kVectors]) {
  Ints weights[kVectors];
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = IntsOf(Load(b + v * kLanes));
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    const Ints word = WordAt(a[r] + at);
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) kDot(sums[r][v], word, weights[v]);
  }
}

// Zero points make a sum start below 0. It may wrap on the way, and is right at its end.
template <int kRows, int kVectors>
ZENTF_INLINE void StartSums(const SymmetricProduct& p, int64_t row, Ints (&sums)[kRows][kVectors]) {
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
    Ints start = {};
    if (p.corrections != nullptr) std::memcpy(&start, p.corrections + v * kLanes, sizeof(start));
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = start;
  }
  const int32_t* zero_points = p.zero_points;
  if (zero_points == nullptr) return;
  Advance(zero_points, row);
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] *= zero_points[r];
  }
}

// What a tile's sums lose by saturating.
using Losses = Ints[kSymmetricTileRows][kPanelVectors];

// A byte whose neighbour is 0 cannot saturate, so a word's exact products are those of its even and
// of its odd bytes. Gives the first word beyond those rows.
const LargeWord* FindLosses(const SymmetricProduct& p, const LargeWord* word, int64_t row,
                            int64_t rows, int vectors, Losses& losses) {
  std::memset(losses, 0, sizeof(losses));
  for (; word != p.large_words + p.large_word_count && word->row < row + rows; ++word) {
    for (int v = 0; v < vectors; ++v) {
      const Ints weights = IntsOf(Load(p.b + word->place * p.b_stride + v * kLanes));
      const auto product = [&](uint32_t mask) ZENTF_INLINE_LAMBDA {
        Ints sums = {};
        AccumulateBytesByPairs(sums, SplatWord(static_cast<int32_t>(word->bytes & mask)), weights);
        return sums;
      };
      losses[word->row - row][v] += product(0x00ff00ff) + product(0xff00ff00) - product(0xffffffff);
    }
  }
  return word;
}

// The lines of floats that the tile will end on arrive while it computes. Codes take a quarter of
// the lines, and the hardware fetches those in time.
template <int kRows, int kVectors>
ZENTF_INLINE void PrefetchFloats(const Destination& to, int64_t row, int64_t column) {
  if (!to.coded_output) {
    PrefetchTile<kRows, kVectors>(static_cast<const float*>(to.out) + row * to.out_stride + column,
                                  to.out_stride);
  }
  if (to.residual != nullptr && !to.coded_residual && to.residual != to.out) {
    PrefetchTile<kRows, kVectors>(
        static_cast<const float*>(to.residual) + row * to.residual_stride + column,
        to.residual_stride);
  }
}

// `earlier` is room for the total of the segments that had scales of their own. `losses` may be
// null.
template <Dot kDot, int kRows, int kVectors>
void SymmetricTile(const SymmetricProduct& p, const Destination& to, int64_t row, int64_t column,
                   Prefetcher& prefetcher, float* earlier, const Losses* losses) {
  constexpr int64_t kWord = sizeof(int32_t);
  PrefetchFloats<kRows, kVectors>(to, row, column);
  Ints sums[kRows][kVectors];
  StartSums(p, row, sums);
  if (losses != nullptr) {
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += (*losses)[r][v];
    }
  }
  const float* scales = p.row_scales;

  const float* b = p.b;
  const int64_t b_stride = p.b_stride;
  const char* upcoming = prefetcher.next;
  const int64_t pace = prefetcher.pace;
  for (int64_t s = 0;; ++s) {
    // Rows point at the segment's end and k counts up to zero, which saves the loop a register.
    int64_t k = -p.segments[s].words * kWord;
    const uint8_t* end = p.a + p.segments[s].offset - k;
    const int64_t* offsets = p.row_offsets;
    Advance(offsets, row);
    const uint8_t* a[kRows];
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) a[r] = end + offsets[r];
    for (; k <= -kSteps * kWord; k += kSteps * kWord, upcoming += pace) {
      ZENTF_UNROLL for (int step = 0; step < kSteps; ++step, Advance(b, b_stride)) {
        PrefetchInStep<PrefetchLines(kVectors)>(upcoming, step);
        DotStep<kDot>(a, k + step * kWord, b, sums);
      }
    }
    _Pragma("GCC unroll 1") for (; k < 0; k += kWord, b += b_stride) DotStep<kDot>(a, k, b, sums);
    if (s + 1 == p.segment_count) break;
    if (p.row_scales_stride == 0) continue;
    const float* own = scales;
    Advance(own, row);
    RowWalker totals{earlier, int64_t{kPanelWidth}};
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      float* const total = totals(r);
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec scaled = ToFloats(sums[r][v]) * own[r];
        Store(total + v * kLanes, s == 0 ? scaled : scaled + Load(total + v * kLanes));
        sums[r][v] = Ints{};
      }
    }
    scales += p.row_scales_stride;
  }
  prefetcher.next = upcoming;

  Vec tile[kRows][kVectors];
  ForTile(tile,
          [&](Vec& value, int r, int v) ZENTF_INLINE_LAMBDA { value = ToFloats(sums[r][v]); });
  if (scales != nullptr) {
    const float* own = scales;
    Advance(own, row);
    ForTile(tile, [&](Vec& value, int r, int) ZENTF_INLINE_LAMBDA { value *= own[r]; });
  }
  if (scales != p.row_scales) {
    ForTile(tile, [&](Vec& value, int r, int v) ZENTF_INLINE_LAMBDA {
      value += Load(earlier + r * kPanelWidth + v * kLanes);
    });
  }
  // Without mask registers, a Part is worth avoiding.
  const auto last = static_cast<int>(p.columns - (kVectors - 1) * kLanes);
  if (kRegisters < 32 && last == kLanes) return WriteAffine(tile, to, row, column, Whole());
  WriteAffine(tile, to, row, column, Part(last));
}

template <Dot kDot, int kVectors = kPanelVectors>
void MultiplySymmetric(const SymmetricProduct& p, const Destination& to, int64_t column) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes)
      return MultiplySymmetric<kDot, kVectors - 1>(p, to, column);
  }
  static constexpr decltype(&SymmetricTile<kDot, 1, kVectors>) kByHeight[kSymmetricTileRows] = {
      SymmetricTile<kDot, 1, kVectors>, SymmetricTile<kDot, 2, kVectors>,
      SymmetricTile<kDot, 3, kVectors>, SymmetricTile<kDot, 4, kVectors>,
      SymmetricTile<kDot, 5, kVectors>, SymmetricTile<kDot, 6, kVectors>};

  Prefetcher prefetcher{reinterpret_cast<const char*>(p.b), 0};
  if (p.upcoming_bytes > 0) {
    int64_t turns = 0;
    for (int64_t s = 0; s < p.segment_count; ++s) turns += p.segments[s].words / kSteps;
    turns *= (p.rows + kSymmetricTileRows - 1) / kSymmetricTileRows;
    prefetcher = Prefetcher::Over(p.upcoming, p.upcoming_bytes, turns, kVectors);
  }
  alignas(64) float earlier[kSymmetricTileRows * kPanelWidth];
  Losses losses;
  const LargeWord* large = p.large_words;
  for (int64_t row = 0; row < p.rows;) {
    const int64_t height = TileHeight(p.rows - row, kSymmetricTileRows);
    const bool loses = large != p.large_words + p.large_word_count && large->row < row + height;
    if (loses) large = FindLosses(p, large, row, height, kVectors, losses);
    kByHeight[height - 1](p, to, row, column, prefetcher, earlier, loses ? &losses : nullptr);
    row += height;
  }
}

using Pairs = int16_t __attribute__((vector_size(sizeof(Vec))));

// Of each two neighbouring bytes.
ZENTF_INLINE Pairs SumsOfPairs(const uint8_t* from) {
  Ints bytes, sums = {};
  std::memcpy(&bytes, from, sizeof(bytes));
  AccumulateBytesInHalves(sums, bytes, SplatWord(0x01010101));
  return reinterpret_cast<Pairs>(sums);
}

ZENTF_INLINE uint32_t WordsAboveLimit(Pairs sums) {
  return BitsFor(reinterpret_cast<Ints>(sums > kMostPairOfCodes) != 0);
}

// Most segments have none, which one pass without branches shows.
ZENTF_INLINE bool MayHaveLargeWord(const uint8_t* from, int64_t bytes) {
  Pairs largest = {};
  for (int64_t at = 0; at < bytes; at += sizeof(Vec)) {
    const Pairs sums = SumsOfPairs(from + at);
    largest = sums > largest ? sums : largest;
  }
  return WordsAboveLimit(largest) != 0;
}

int64_t FindLargeWords(const SymmetricProduct& p, int64_t most, LargeWord* list) {
  constexpr int64_t kWord = sizeof(int32_t);
  int64_t count = 0;
  for (int64_t row = 0; row < p.rows; ++row) {
    int64_t place = 0;
    for (int64_t s = 0; s < p.segment_count; place += p.segments[s++].words) {
      const uint8_t* const from = p.a + p.row_offsets[row] + p.segments[s].offset;
      const int64_t words = p.segments[s].words;
      if (!MayHaveLargeWord(from, words * kWord)) continue;
      for (int64_t at = 0; at < words; at += kLanes) {
        for (uint32_t found = WordsAboveLimit(SumsOfPairs(from + at * kWord)); found != 0;
             found &= found - 1) {
          const int64_t word = at + __builtin_ctz(found);
          if (word >= words) break;
          list[count] = {static_cast<int32_t>(row), static_cast<int32_t>(place + word), 0};
          std::memcpy(&list[count++].bytes, from + word * kWord, kWord);
          if (count > most) return count;
        }
      }
    }
  }
  return count;
}

void WidenPanel(const float* from, int64_t rows, int64_t width, float* to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < width; i += kLanes) {
      const Words words = BitsOf(Load(from + row * width + i));
      const auto byte = [&](int index) ZENTF_INLINE_LAMBDA {
        return reinterpret_cast<Words>(reinterpret_cast<Ints>(words << (24 - 8 * index)) >> 24);
      };
      Store(to + 2 * row * width + i, FromBits((byte(0) & 0xffff) | byte(1) << 16));
      Store(to + (2 * row + 1) * width + i, FromBits((byte(2) & 0xffff) | byte(3) << 16));
    }
  }
}

}  // namespace

#if !defined(ZENTF_ISA_AVX512_BF16)  // Every CPU with that has VNNI.
constinit const SymmetricKernels kSymmetric = {true, MultiplySymmetric<AccumulateBytesByPairs>,
                                               MultiplySymmetric<AccumulateShortsByPairs>,
                                               FindLargeWords, WidenPanel};
#else
constinit const SymmetricKernels kSymmetric = {false, MultiplySymmetric<AccumulateBytes>,
                                               MultiplySymmetric<AccumulateShorts>, FindLargeWords,
                                               WidenPanel};
#endif
#if defined(ZENTF_ISA_AVX512) && !defined(ZENTF_SIMDE)
constinit const SymmetricKernels kVnniSymmetric = {false, MultiplySymmetric<AccumulateBytes>,
                                                   MultiplySymmetric<AccumulateShorts>,
                                                   FindLargeWords, WidenPanel};
#endif

}  // namespace zentf::ZENTF_ISA
