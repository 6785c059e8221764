// Products of 8-bit activations with 8-bit or 4-bit weights. The sums are exact on every
// instruction set, and are scaled in one order however many rows there are.
#include "engine/microkernels/finish.h"
#include "engine/microkernels/integer_rows.h"
#include "engine/microkernels/prefetcher.h"
#include "engine/microkernels/scales.h"
#include "engine/simd/integers.h"

namespace zentf::ZENTF_ISA {
namespace {

// A scheme cuts a word of weights into kParts operands, each of which meets one word of A. With two
// parts, the first has the even places along the depth and the second the odd ones.
template <int kWeightBits, bool kVnni>
struct Scheme {
  static constexpr int kPerWord = 32 / kWeightBits;
  static constexpr int kParts = 8 / kWeightBits;
  static constexpr bool kAddsPairs = kWeightBits == 8 && !kVnni;

  ZENTF_INLINE static Ints Part(Vec word, int part) {
    if (kParts == 1) return IntsOf(word);
    return reinterpret_cast<Ints>(BitsOf(word) >> part * kWeightBits & 0x0f0f0f0f);
  }

  ZENTF_INLINE static void Add(Ints& sums, Ints weights, Ints a) {
    if constexpr (kVnni) return AccumulateBytes(sums, weights, a);
    kWeightBits == 8 ? AccumulateBytesByPairs(sums, weights, a)
                     : AccumulateBytesInHalves(sums, weights, a);
  }

  ZENTF_INLINE static Vec Total(Ints sums) {
    return __builtin_convertvector(kWeightBits == 4 && !kVnni ? SumOfHalves(sums) : sums, Vec);
  }
};

// Where a kernel finds its operands of weights: it cuts them from the words itself when it streams
// them, and reads them ready made when many rows share them.
template <typename S>
struct Streamed {
  static constexpr int kParts = S::kParts;
  static constexpr int kUnrolled = 1;
  static constexpr bool kStreams = true;
  ZENTF_INLINE static Ints Operand(Vec word, int part) { return S::Part(word, part); }
};

struct Unpacked {
  static constexpr int kParts = 1;
  static constexpr int kUnrolled = 4;
  static constexpr bool kStreams = false;
  ZENTF_INLINE static Ints Operand(Vec word, int /*part*/) { return IntsOf(word); }
};

// One call of a kernel: some rows, and panels that lie `apart`.
struct Block {
  int64_t row;
  int64_t panel;
  int64_t apart;
  const float* words;
  // Unpacked kernels fetch a line of it at each turn, and move on by `pace`.
  const char*& upcoming;
  int64_t pace;
};

constexpr int64_t kPrefetchFloats = 256;

// totals += (sums + (sum of A) * shift) * scale. Bytes move to their centre while the sums are
// still integers, or else two floats of more than 24 bits would cancel.
template <typename S, int kRows>
ZENTF_INLINE void Fold(const IntegerProduct& p, const float* a_sums, const float* scales,
                       const Ints (*sums)[kPanelVectors], float (*totals)[kPanelWidth]) {
  constexpr int kCentre = S::kParts == 1 ? kCentreOfBytes : 0;
  ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    if (v * kLanes % 16 == 0) PrefetchScales(p.b, scales + v * kLanes);
    const auto [scale, shift] = LoadScales(p.b, scales + v * kLanes);
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      float* to = totals[r] + v * kLanes;
      const Vec sum = S::Total(sums[r][v] - kCentre * static_cast<int32_t>(a_sums[r]));
      const Vec rest = kCentre == 0 ? shift : shift + static_cast<float>(kCentre);
      Store(to, MulAdd(MulAdd(rest, Splat(a_sums[r]), sum), scale, Load(to)));
    }
  }
}

// Adds what was set aside of each row's words before `end`, and moves the lists past it.
template <typename S, int kRows, int kStreams>
ZENTF_INLINE void AddExcess(const Excess* (&lists)[kRows], int64_t end, const float* words,
                            int64_t words_apart, Ints (&sums)[kStreams * kRows][kPanelVectors]) {
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    const Excess* next = lists[r];
    for (; next->at < end; ++next) {
      const Ints left = SplatWord(next->codes);
      ZENTF_UNROLL for (int s = 0; s < kStreams; ++s) {
        const float* row = words + s * words_apart + int64_t{next->at} * kPanelWidth;
        ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v)
            S::Add(sums[s * kRows + r][v], IntsOf(Load(row + v * kLanes)), left);
      }
    }
    lists[r] = next;
  }
}

// The lines of a tile of C and of its residual arrive while the tile computes.
void PrefetchResults(const IntegerProduct& p, int64_t row, int64_t rows, int64_t panel) {
  for (const int64_t end = row + rows; row < end; ++row) {
    ZENTF_UNROLL for (int column = 0; column < kPanelWidth; column += 16) {
      const int64_t at = panel * kPanelWidth + column;
      __builtin_prefetch(p.c + row * p.c_stride + at, 0, 2);
      if (p.finish.residual != nullptr)
        __builtin_prefetch(p.finish.residual + row * p.finish.residual_stride + at, 0, 2);
    }
  }
}

// Scales each row of a tile's totals, and finishes them into C. A whole panel is finished in
// registers. The last may lack several vectors, which only the elementwise kernel allows.
template <int kRows>
[[gnu::noinline]] void WriteResults(const IntegerProduct& p, int64_t row, int64_t panel,
                                    float (*totals)[kPanelWidth]) {
  Vec tile[kRows][kPanelVectors];
  ForTile(tile, [&](Vec& value, int r, int v) ZENTF_INLINE_LAMBDA {
    value = Load(totals[r] + v * kLanes) * p.a_scales[row + r];
  });
  const auto store = [&](RowWalker<float> rows) ZENTF_INLINE_LAMBDA {
    ForTileAt(tile, rows, [](Vec& value, float* at, int v) ZENTF_INLINE_LAMBDA {
      Store(at + v * kLanes, value);
    });
  };
  const int64_t column = panel * kPanelWidth;
  float* c = p.c + row * p.c_stride + column;
  if (p.columns - column >= kPanelWidth) {
    FinishTile(tile, p.finish, row, column, Whole());
    return store({c, p.c_stride});
  }
  store({totals[0], kPanelWidth});
  Finish finish = p.finish;
  finish.column += column;
  if (finish.residual != nullptr) finish.residual += row * finish.residual_stride + column;
  kElementwise.finish({totals[0], kPanelWidth}, finish, {c, p.c_stride, kRows, p.columns - column});
}

template <typename S, typename Reader, int kRows, int kStreams>
void Kernel(const IntegerProduct& p, const Block& block) {
  const int64_t group_words = p.b.word_rows / p.groups * S::kParts;
  const int64_t scale_groups = p.b.word_rows / p.b.group_rows;
  const int64_t words_apart = block.apart * p.b.word_rows * kPanelWidth;
  const float* words = block.words;
  const char* upcoming = block.upcoming;
  const int64_t pace = block.pace;
  const int32_t* a[kRows];
  RowWalker<const int32_t> rows = {p.a + block.row * p.a_stride, p.a_stride};
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) a[r] = rows(r);
  const Excess* excess[kRows] = {};
  const bool has_excess = S::kAddsPairs || (S::kParts == 1 && p.excess != nullptr);
  if (has_excess) {
    RowWalker<const Excess> lists = {p.excess + block.row * p.excess_stride, p.excess_stride};
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) excess[r] = lists(r);
  }
  if (!Reader::kStreams) PrefetchResults(p, block.row, kRows, block.panel);

  alignas(64) float totals[kStreams * kRows][kPanelWidth];
  ZENTF_UNROLL for (auto& row : totals) {
    ZENTF_UNROLL for (int at = 0; at < kPanelWidth; at += kLanes) Store(row + at, Vec{});
  }
  const int64_t sharing = p.groups / scale_groups;
  for (int64_t group = 0, k = 0, scaled = 0, shared = 0; group < p.groups; ++group) {
    Ints sums[kStreams * kRows][kPanelVectors] = {};
    for (const int64_t end = k + group_words; k != end; k += Reader::kUnrolled * Reader::kParts) {
      if (!Reader::kStreams) __builtin_prefetch(upcoming += pace, 0, 2);
      ZENTF_UNROLL for (int step = 0; step < Reader::kUnrolled; ++step, words += kPanelWidth) {
        const float* stream = words;
        ZENTF_UNROLL for (int s = 0; s < kStreams; ++s) {
          Vec row[kPanelVectors];
          ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            if (Reader::kStreams && v * kLanes % 16 == 0)
              __builtin_prefetch(stream + v * kLanes + kPrefetchFloats);
            row[v] = Load(stream + v * kLanes);
          }
          if (s + 1 < kStreams) Advance(stream, words_apart);
          ZENTF_UNROLL for (int part = 0; part < Reader::kParts; ++part) {
            Ints weights[kPanelVectors];
            ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) weights[v] =
                Reader::Operand(row[v], part);
            ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
              const Ints left = SplatWord(a[r][k + step + part]);
              ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v)
                  S::Add(sums[s * kRows + r][v], weights[v], left);
            }
          }
        }
      }
    }
    if (has_excess) AddExcess<S, kRows, kStreams>(excess, k, block.words, words_apart, sums);
    ZENTF_UNROLL for (int s = 0; s < kStreams; ++s) {
      const int64_t panel = block.panel + s * block.apart;
      Fold<S, kRows>(p, p.a_sums + group * p.a_sums_stride + block.row,
                     ScalesOf(p.b, panel * scale_groups + scaled), sums + s * kRows,
                     totals + s * kRows);
    }
    if (++shared == sharing) shared = 0, ++scaled;
  }
  block.upcoming = upcoming;
  for (int s = 0; s < kStreams; ++s)
    WriteResults<kRows>(p, block.row, block.panel + s * block.apart, totals + s * kRows);
}

// Whether no 16-bit sum of a run can overflow in those rows.
bool RunsFit(const IntegerProduct& p, int64_t row, int64_t rows) {
  if (!p.has_run_summaries) return false;
  for (const int64_t end = row + rows; row < end; ++row) {
    const int64_t square_norm = p.a[row * p.a_stride + p.b.word_rows + kRunSquareNorm];
    if (square_norm * p.b.run_square_norm >= 1 << 30) return false;
  }
  return true;
}

// The tile for bytes that adds up each run in 16 bits. The 32-bit sums wait in memory meanwhile.
template <int kRows>
void KernelInRuns(const IntegerProduct& p, const Block& block) {
  using S = Scheme<8, false>;
  const int64_t depth = p.b.word_rows, pace = block.pace;
  const float* words = block.words;
  const char* upcoming = block.upcoming;
  PrefetchResults(p, block.row, kRows, block.panel);
  const int32_t* a[kRows];
  Ints sums[kRows][kPanelVectors];
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = p.a + (block.row + r) * p.a_stride;
    ZENTF_UNROLL for (Ints& sum : sums[r]) sum = SplatWord(a[r][depth + kRunOffset]);
  }
  for (int64_t k = 0, start = depth + kRunStarts; k != depth; ++start) {
    Ints halves[kRows][kPanelVectors];
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      ZENTF_UNROLL for (Ints& half : halves[r]) half = SplatWord(a[r][start]);
    }
    _Pragma("GCC unroll 1") for (const int64_t end = k + kRunWords; k != end;
                                 k += Unpacked::kUnrolled) {
      __builtin_prefetch(upcoming += pace, 0, 2);
      ZENTF_UNROLL for (int step = 0; step < Unpacked::kUnrolled; ++step, words += kPanelWidth) {
        Ints weights[kPanelVectors];
        ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) weights[v] =
            IntsOf(Load(words + v * kLanes));
        ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
          const Ints left = SplatWord(a[r][k + step]);
          ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v)
              AccumulateBytesInHalves(halves[r][v], weights[v], left);
        }
      }
    }
    ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
      ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] += SumOfHalves(halves[r][v]);
    }
  }
  block.upcoming = upcoming;
  const Excess* excess[kRows];
  ZENTF_UNROLL for (int r = 0; r < kRows; ++r) excess[r] =
      p.excess + (block.row + r) * p.excess_stride;
  AddExcess<S, kRows, 1>(excess, depth, block.words, 0, sums);
  alignas(64) float totals[kRows][kPanelWidth];
  ZENTF_UNROLL for (auto& row : totals) {
    ZENTF_UNROLL for (int at = 0; at < kPanelWidth; at += kLanes) Store(row + at, Vec{});
  }
  Fold<S, kRows>(p, p.a_sums + block.row, ScalesOf(p.b, block.panel), sums, totals);
  WriteResults<kRows>(p, block.row, block.panel, totals);
}

// As for floats, one core reads memory fastest from four places at once.
template <typename S, int kRows = kFewRows>
void Stream(const IntegerProduct& p) {
  if constexpr (kRows > 1) {
    if (p.rows < kRows) return Stream<S, kRows - 1>(p);
  }
  constexpr int kStreams = kRows == 1 ? 4 : kRows == 2 ? 2 : 1;
  const int64_t apart = p.panels / kStreams;
  const char* unused = nullptr;
  const auto block = [&](int64_t panel) -> Block {
    return {0, panel, apart, p.b.words + panel * p.b.word_rows * kPanelWidth, unused, 0};
  };
  for (int64_t panel = 0; panel < apart; ++panel)
    Kernel<S, Streamed<S>, kRows, kStreams>(p, block(panel));
  for (int64_t panel = apart * kStreams; panel < p.panels; ++panel)
    Kernel<S, Streamed<S>, kRows, 1>(p, block(panel));
}

template <typename S, int kRows>
void Tile(const IntegerProduct& p, const Block& block) {
  if constexpr (S::kAddsPairs) {
    if (RunsFit(p, block.row, kRows)) return KernelInRuns<kRows>(p, block);
  }
  Kernel<S, Unpacked, kRows, 1>(p, block);
}

template <typename S>
void Tiles(const IntegerProduct& p) {
  static_assert(kIntegerTileRows == 6 && kFewRows == 4);
  static constexpr decltype(&Tile<S, 3>) kByHeight[] = {Tile<S, 3>, Tile<S, 4>, Tile<S, 5>,
                                                        Tile<S, 6>};
  const int64_t panel_words = p.b.word_rows * kPanelWidth;
  const int64_t turns =
      p.rows / kIntegerTileRows * (p.b.word_rows * S::kParts / Unpacked::kUnrolled);
  const int64_t even_pace = panel_words * 4 / (turns + 1) + 1;
  for (int64_t panel = 0; panel < p.panels; ++panel) {
    const float* words = p.b.words + panel * panel_words;
    const auto* upcoming = reinterpret_cast<const char*>(words + panel_words);
    if constexpr (S::kParts > 1) {
      float* out = p.spare;
      for (const float* row = words; row != words + panel_words; row += kPanelWidth) {
        ZENTF_UNROLL for (int part = 0; part < S::kParts; ++part, out += kPanelWidth) {
          ZENTF_UNROLL for (int at = 0; at < kPanelWidth; at += kLanes)
              Store(out + at, reinterpret_cast<Vec>(S::Part(Load(row + at), part)));
        }
      }
      words = p.spare;
    }
    for (int64_t row = 0; row < p.rows;) {
      const int64_t height = TileHeight(p.rows - row, kIntegerTileRows);
      kByHeight[height - 3](p, {row, panel, 0, words, upcoming, even_pace < 64 ? even_pace : 64});
      row += height;
    }
  }
}

template <typename S>
void Multiply(const IntegerProduct& p) {
  p.rows <= kFewRows ? Stream<S>(p) : Tiles<S>(p);
}

template <typename S>
double Peak(int64_t rounds) {
  constexpr int kChains = 12;
  const Ints ones = IntsOf(InRegister(FromBits(Words{} + 1)));
  Ints chains[kChains] = {};
  for (int64_t round = 0; round < rounds; ++round) {
    ZENTF_UNROLL for (Ints& chain : chains) S::Add(chain, ones, ones);
  }
  return 2.0 * kChains * kLanes * 4 * static_cast<double>(rounds);
}

template <typename S>
constexpr IntegerScheme kSchemeOf = {S::kParts, S::kAddsPairs, Narrow<S::kPerWord>, Multiply<S>,
                                     Peak<S>};

template <bool kVnni>
constexpr IntegerKernels kKernelsOf = {kSchemeOf<Scheme<8, kVnni>>, kSchemeOf<Scheme<4, kVnni>>,
                                       Hadamard, FindLargeWords<!kVnni>, SummariseRuns};

}  // namespace

#if defined(ZENTF_ISA_AVX512_BF16)  // Every CPU with that has VNNI.
constinit const IntegerKernels kIntegers = kKernelsOf<true>;
#else
constinit const IntegerKernels kIntegers = kKernelsOf<false>;
#endif
#if defined(ZENTF_ISA_AVX512) && !defined(ZENTF_SIMDE)
constinit const IntegerKernels kVnniIntegers = kKernelsOf<true>;
#endif

}  // namespace zentf::ZENTF_ISA
