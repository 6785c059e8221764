// Kernels that read packed weights of any format and widen them in registers.
#include <type_traits>

#include "engine/microkernels/finish.h"
#include "engine/microkernels/scales.h"

namespace zentf::ZENTF_ISA {
namespace {

struct InRegisters {
  static constexpr bool kShiftsEach = false;
  ZENTF_INLINE static Words Fetch(const float* at) { return BitsOf(Load(at)); }
};

// A format says how many values a word holds, and gives value i of what it has fetched, multiplied
// by 1 / Unit(i).
struct Floats : InRegisters {
  static constexpr int kPerWord = 1;
  static constexpr bool kScaled = false;
  static constexpr float Unit(int /*i*/) { return 1; }
  ZENTF_INLINE static Vec Value(Words word, int /*i*/) { return FromBits(word); }
};

// From a cache, floats come 30% faster without prefetches, which take the slots of loads (Zen 4).
struct CachedFloats : Floats {};

struct BFloat16Pairs : InRegisters {
  static constexpr int kPerWord = 2;
  static constexpr bool kScaled = false;
  static constexpr float Unit(int /*i*/) { return 1; }
  ZENTF_INLINE static Vec Value(Words word, int i) {
    return FromBits(i == 0 ? word << 16 : word & 0xffff0000);
  }
};

struct Halves : BFloat16Pairs {
  ZENTF_INLINE static const float* Fetch(const float* at) { return at; }
  ZENTF_INLINE static Vec Value(const float* at, int i) { return LoadHalves(at + i * kLanes / 2); }
};

// A field is masked where it lies and not shifted down, which saves one operation in four; the
// activations are scaled to make up for it. The upper half is shifted, once, to keep few masks.
template <int kBits>
struct Integers : InRegisters {
  static constexpr int kPerWord = 32 / kBits;
  static constexpr bool kScaled = true;
  static constexpr int Place(int i) { return i * kBits % 16; }
  static constexpr float Unit(int i) { return 1.0F / static_cast<float>(1 << Place(i)); }
  ZENTF_INLINE static Vec Value(Words word, int i) {
    return ToFloats((i * kBits < 16 ? word : word >> 16) & (((1U << kBits) - 1) << Place(i)));
  }
};

// To shift a group's sum instead cancels large terms, which shows where a weight of zero meets a
// huge activation, and makes NaN of infinity. This takes one operation in four more.
template <int kBits>
struct ShiftedIntegers : Integers<kBits> {
  static constexpr bool kShiftsEach = true;
};

// One core reads memory about a fifth faster from four places at once than from one, and the
// further panels give a single row enough independent sums.
constexpr int Streams(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }

// With AVX-512, floats are fetched only as far as L2, which tracks more misses than L1: a fifth
// faster on Zen 4. Zen 3, which has AVX2, streams them 6 to 9% faster from half as far, into L1.
constexpr bool kPrefetchesFar = kLanes == 16;
constexpr int64_t kPrefetchFloats = kPrefetchesFar ? 256 : 128;
template <typename Format>
constexpr int kLocality = kPrefetchesFar && Format::kPerWord == 1 ? 2 : 3;
constexpr int64_t kUnscaledGroupRows = 1024;

// Panel 0, `apart`, 2 * `apart` and so on. `a_sums` has each row's sum over each group.
template <typename Format, int kRows, int kStreams>
void StreamPanels(const Panels& panels, int64_t apart, const float* a, const float* a_sums,
                  float* out, int64_t out_stride) {
  const int64_t depth = panels.word_rows * Format::kPerWord;
  // Without scales the groups are ours to choose. Summing each afresh keeps a long sum accurate.
  const int64_t group_rows = Format::kScaled ? panels.group_rows : kUnscaledGroupRows;
  const int64_t groups = (panels.word_rows + group_rows - 1) / group_rows;
  const int64_t words_apart = apart * panels.word_rows * kPanelWidth;
  const float* words = panels.words;
  for (int64_t group = 0; group < groups; ++group) {
    Vec sums[kStreams * kRows][kPanelVectors];
    ForTile(sums, [](Vec& sum, int, int) ZENTF_INLINE_LAMBDA { sum = Vec{}; });
    Vec shifts[kStreams][kPanelVectors];
    if constexpr (Format::kShiftsEach) {
      ForTile(shifts, [&](Vec& shift, int s, int v) ZENTF_INLINE_LAMBDA {
        shift = LoadScales(panels, ScalesOf(panels, s * apart * groups + group) + v * kLanes).shift;
      });
    }
    const int64_t left = panels.word_rows - group * group_rows;
    for (int64_t steps = left < group_rows ? left : group_rows; steps > 0; --steps) {
      const float* stream = words;
      ZENTF_UNROLL for (int s = 0; s < kStreams; ++s, Advance(stream, words_apart)) {
        decltype(Format::Fetch(stream)) row[kPanelVectors];
        ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          const float* at = stream + v * kLanes;
          if (v * kLanes % 16 == 0 && !std::is_same_v<Format, CachedFloats>)
            __builtin_prefetch(at + kPrefetchFloats, 0, kLocality<Format>);
          row[v] = Format::Fetch(at);
        }
        // A's values are loaded again for each stream: keeping them all would spill.
        if (Format::kPerWord > 1) Advance(a, 0);
        ZENTF_UNROLL for (int i = 0; i < Format::kPerWord; ++i) {
          Vec weights[kPanelVectors];
          ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            weights[v] = Format::Value(row[v], i);
            if constexpr (Format::kShiftsEach)
              weights[v] = MulAdd(shifts[s][v], Splat(1 / Format::Unit(i)), weights[v]);
          }
          ZENTF_UNROLL for (int r = 0; r < kRows; ++r) {
            const Vec value = Splat(a[r * depth + i]);
            ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v)
                Accumulate(sums[s * kRows + r][v], value, weights[v]);
          }
        }
      }
      words += kPanelWidth;
      a += Format::kPerWord;
    }
    ForTile(sums, [&](Vec& sum, int index, int v) ZENTF_INLINE_LAMBDA {
      const int64_t panel = index / kRows * apart;
      const int r = index % kRows;
      float* to = out + r * out_stride + panel * kPanelWidth + v * kLanes;
      if constexpr (Format::kScaled) {
        const float* scales = ScalesOf(panels, panel * groups + group) + v * kLanes;
        if (v * kLanes % 16 == 0) PrefetchScales(panels, scales);
        const Vec before = group == 0 ? Vec{} : Load(to);
        const auto [scale, shift] = LoadScales(panels, scales);
        if (!Format::kShiftsEach) sum = MulAdd(shift, Splat(a_sums[r * groups + group]), sum);
        sum = MulAdd(sum, scale, before);
      } else if (group > 0) {
        sum += Load(to);
      }
      Store(to, sum);
    });
  }
}

// Fewer panels than a full set of streams, still side by side.
template <typename Format, int kRows, int kStreams>
void StreamRest(const Panels& panels, int64_t count, const float* a, const float* a_sums,
                float* out, int64_t out_stride) {
  if constexpr (kStreams > 0) {
    if (count < kStreams)
      return StreamRest<Format, kRows, kStreams - 1>(panels, count, a, a_sums, out, out_stride);
    StreamPanels<Format, kRows, kStreams>(panels, 1, a, a_sums, out, out_stride);
  }
}

template <typename Format, int kRows = kFewRows>
void Stream(const Panels& panels, int64_t count, const float* a, const float* a_sums, int rows,
            float* out, int64_t out_stride) {
  if constexpr (std::is_same_v<Format, Floats>) {
    if (panels.cached) return Stream<CachedFloats>(panels, count, a, a_sums, rows, out, out_stride);
  }
  if constexpr (Format::kScaled && !Format::kShiftsEach) {
    using Shifted = ShiftedIntegers<32 / Format::kPerWord>;
    if (panels.exact) return Stream<Shifted>(panels, count, a, a_sums, rows, out, out_stride);
  }
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return Stream<Format, kRows - 1>(panels, count, a, a_sums, rows, out, out_stride);
    }
  }
  const auto from = [&](int64_t panel) {
    Panels rest = panels;
    rest.words += panel * panels.word_rows * kPanelWidth;
    if (Format::kScaled)
      rest.scales = ScalesOf(panels, panel * panels.word_rows / panels.group_rows);
    return rest;
  };
  constexpr int kStreams = Streams(kRows);
  const int64_t apart = count / kStreams;
  for (int64_t panel = 0; panel < apart; ++panel) {
    StreamPanels<Format, kRows, kStreams>(from(panel), apart, a, a_sums, out + panel * kPanelWidth,
                                          out_stride);
  }
  const int64_t done = apart * kStreams;
  StreamRest<Format, kRows, kStreams - 1>(from(done), count - done, a, a_sums,
                                          out + done * kPanelWidth, out_stride);
}

template <typename Format>
void Prepare(float* a, int64_t groups, int64_t group_rows, float* sums) {
  if constexpr (Format::kScaled) {
    for (int64_t group = 0; group < groups; ++group) {
      sums[group] = kReduce.sum(a, group_rows * Format::kPerWord);
      for (int64_t step = 0; step < group_rows; ++step) {
        ZENTF_UNROLL for (int i = 0; i < Format::kPerWord; ++i)* a++ *= Format::Unit(i);
      }
    }
  }
}

template <typename Format>
void Widen(const Panels& panel, int64_t begin, int64_t end, float* out) {
  const float* const words = panel.words;
  for (int64_t first = begin, last = 0; first < end; first = last) {
    const int64_t group = first / panel.group_rows;
    last = (group + 1) * panel.group_rows < end ? (group + 1) * panel.group_rows : end;
    Scales scales[kPanelVectors] = {};
    ZENTF_UNROLL for (int v = 0; v < kPanelVectors && Format::kScaled; ++v) scales[v] =
        LoadScales(panel, ScalesOf(panel, group) + v * kLanes);
    for (int64_t step = first; step < last; ++step, out += Format::kPerWord * kPanelWidth) {
      ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const auto word = Format::Fetch(words + step * kPanelWidth + v * kLanes);
        ZENTF_UNROLL for (int i = 0; i < Format::kPerWord; ++i) {
          Vec value = Format::Value(word, i);
          if constexpr (Format::kScaled)
            value = MulAdd(value, Splat(Format::Unit(i)), scales[v].shift) * scales[v].scale;
          Store(out + i * kPanelWidth + v * kLanes, value);
        }
      }
    }
  }
}

template <typename Format>
constexpr WeightKernels kKernelsOf = {Prepare<Format>, Stream<Format>, Widen<Format>};

}  // namespace

constinit const WeightKernels kWeights[] = {kKernelsOf<Floats>, kKernelsOf<BFloat16Pairs>,
                                            kKernelsOf<Integers<8>>, kKernelsOf<Integers<4>>,
                                            kKernelsOf<Halves>};

}  // namespace zentf::ZENTF_ISA
