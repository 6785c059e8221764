// Kernels that combine many values: along a row, or down a list of rows.
#include "engine/microkernels/finish.h"

namespace zentf::ZENTF_ISA {
namespace {

constexpr auto kAdd = [](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return a + b; };
constexpr auto kMax = [](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return Max(a, b); };
constexpr auto kMaxOrNan = [](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return MaxOrNan(a, b); };

constexpr int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

// Folds term(index, lanes) over `count` floats, and leaves the result in every lane. Four partial
// results hide the latency, and starting them afresh for each block keeps long sums accurate.
template <typename Combine, typename Term>
ZENTF_INLINE Vec Fold(int64_t count, float identity, Combine combine, Term term) {
  constexpr int64_t kStep = 4 * kLanes;
  constexpr int64_t kBlock = 64 * kStep;
  const Vec nothing = Splat(identity);
  Vec total = nothing;
  int64_t i = 0;
  while (i + kStep <= count) {
    Vec parts[4] = {nothing, nothing, nothing, nothing};
    for (const int64_t end = i + kBlock < count ? i + kBlock : count; i + kStep <= end;
         i += kStep) {
      ZENTF_UNROLL for (int p = 0; p < 4; ++p) {
        parts[p] = combine(parts[p], term(i + p * kLanes, Whole()));
      }
    }
    total = combine(total, combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])));
  }
  ForEachVector(count - i, [&](int64_t j, auto lanes) ZENTF_INLINE_LAMBDA {
    total = combine(total, Keep(term(i + j, lanes), lanes, nothing));
  });
  return AcrossLanes(total, combine);
}

ZENTF_INLINE auto Reading(const float* values) {
  return [values](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA { return Load(values + i, lanes); };
}

float Sum(const float* values, int64_t count) { return Fold(count, 0, kAdd, Reading(values))[0]; }

float Maximum(const float* values, int64_t count) {
  return Fold(count, -kInfinity, kMaxOrNan, Reading(values))[0];
}

float Magnitude(const float* values, int64_t count) {
  return Fold(count, 0, kMaxOrNan, [values](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    return Abs(Load(values + i, lanes));
  })[0];
}

template <int kVectors, typename Lanes>
ZENTF_INLINE void CombineColumns(const RowCombination& combination, int64_t column, Lanes lanes,
                                 float* out) {
  Vec totals[1][kVectors];
  const auto fold = [&](float identity, auto add_row) ZENTF_INLINE_LAMBDA {
    ForTile(totals, [&](Vec& total, int, int) ZENTF_INLINE_LAMBDA { total = Splat(identity); });
    for (int64_t i = 0; i < combination.count; ++i) {
      const float* row = combination.rows[i] + column;
      if (combination.rows_ahead != 0) {
        const float* later = combination.rows[i + combination.rows_ahead] + column;
        ZENTF_UNROLL for (int at = 0; at < kVectors * kLanes; at += 16)
            __builtin_prefetch(later + at);
      }
      ForTile(totals, [&](Vec& total, int, int v) ZENTF_INLINE_LAMBDA {
        total = add_row(total, Load(row + v * kLanes, lanes), i);
      });
    }
  };
  if (combination.maximum) {
    fold(-kInfinity, [](Vec total, Vec value, int64_t) { return MaxOrNan(total, value); });
  } else if (const float* weights = combination.weights) {
    fold(0,
         [=](Vec total, Vec value, int64_t i) { return MulAdd(value, Splat(weights[i]), total); });
  } else {
    fold(0, [](Vec total, Vec value, int64_t) { return total + value; });
  }
  const float divisor = combination.divisor;
  ForTile(totals, [&](Vec& total, int, int v) ZENTF_INLINE_LAMBDA {
    Store(out + v * kLanes, divisor == 1 ? total : total / divisor, lanes);
  });
}

void CombineInTurn(const RowCombination& combination, int64_t first, int64_t columns, float* out) {
  int64_t column = 0;
  for (; column + 4 * kLanes <= columns; column += 4 * kLanes) {
    CombineColumns<4>(combination, first + column, Whole(), out + column);
  }
  if (column + 2 * kLanes <= columns) {
    CombineColumns<2>(combination, first + column, Whole(), out + column);
    column += 2 * kLanes;
  }
  ForEachVector(columns - column, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    CombineColumns<1>(combination, first + column + i, lanes, out + column + i);
  });
}

// More rows go by halves, which keeps the error of a long sum near that of a short one. A strip of
// that many rows and columns stays in L2 while each vector passes over it.
constexpr int64_t kMostRowsInTurn = 128;
constexpr int64_t kStripColumns = 256;

[[gnu::noinline]] void CombineByHalves(const RowCombination& whole, int64_t first, int64_t columns,
                                       float* out) {
  if (whole.count <= kMostRowsInTurn) return CombineInTurn(whole, first, columns, out);
  RowCombination half = whole;
  half.divisor = 1;
  half.count = whole.count / 2;
  CombineByHalves(half, first, columns, out);
  half.rows += half.count;
  if (half.weights != nullptr) half.weights += half.count;
  half.count = whole.count - half.count;
  float other[kStripColumns];
  CombineByHalves(half, first, columns, other);
  const float* halves[] = {out, other};
  CombineInTurn({halves, 2, nullptr, whole.divisor, whole.maximum}, 0, columns, out);
}

[[gnu::flatten]] void Combine(const RowCombination& combination, int64_t columns, float* out) {
  // Results without gaps are one long row, which fills the vectors.
  const bool gapless = combination.row_step == columns && combination.out_step == columns;
  const int64_t repeats = gapless ? 1 : combination.repeats;
  if (gapless) columns *= combination.repeats;
  for (int64_t repeat = 0; repeat < repeats; ++repeat, out += combination.out_step) {
    const int64_t first = repeat * combination.row_step;
    if (combination.count <= kMostRowsInTurn) {
      CombineInTurn(combination, first, columns, out);
      continue;
    }
    for (int64_t at = 0; at < columns; at += kStripColumns) {
      CombineByHalves(combination, first + at, Least(kStripColumns, columns - at), out + at);
    }
  }
}

// kLanes rows at a time, so that one transpose does the work of kLanes sums across lanes. The last
// row stands in for missing ones, so that each is summed in the same order.
void Dots(const Source& matrix, int64_t rows, const float* vector, int64_t depth, float* out) {
  constexpr int64_t kBlock = 256 * kLanes;  // As in Fold.
  for (int64_t row = 0; row < rows; row += kLanes) {
    const Part present(static_cast<int>(Least(kLanes, rows - row)));
    Vec total{};
    for (int64_t begin = 0; begin < depth; begin += kBlock) {
      Vec sums[kLanes];
      ZENTF_UNROLL for (int r = 0; r < kLanes; ++r) sums[r] = Vec{};
      const auto accumulate = [&](auto step_after) ZENTF_INLINE_LAMBDA {
        ForEachVector(Least(kBlock, depth - begin), [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
          const Vec factor = Load(vector + begin + i, lanes);
          const float* at = matrix.data + row * matrix.stride + begin + i;
          ZENTF_UNROLL for (int r = 0; r < kLanes; at += step_after(r++)) {
            sums[r] = MulAdd(Load(at, lanes), factor, sums[r]);
          }
        });
      };
      if (present.count == kLanes) {
        accumulate([&](int /*r*/) { return matrix.stride; });
      } else {
        accumulate([&](int r) { return r + 1 < present.count ? matrix.stride : 0; });
      }
      Transpose(sums);
      ZENTF_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
        ZENTF_UNROLL for (int r = 0; r < half; ++r) sums[r] += sums[r + half];
      }
      total += sums[0];
    }
    Store(out + row, total, present);
  }
}

// Up to here, sums across lanes and half-empty vectors cost more than transposing.
constexpr int kNarrowColumns = 2 * kLanes;

// A safe softmax takes its peak to be finite, so a row of minus infinity has powers of 0. A trace
// in the sum then keeps them from being divided by 0. Any other sum is at least 1, and absorbs it.
struct Safeguards {
  float least_peak;
  float trace;
};
constexpr Safeguards kUnguarded = {-kInfinity, 0};
constexpr Safeguards kGuarded = {-__FLT_MAX__, 0x1p-64F};

// Up to kLanes rows, each in a lane of its own: the classes of a pixel, say.
void SoftmaxInLanes(const Source& from, const Target& to, Safeguards guards) {
  Vec columns[kNarrowColumns / kLanes][kLanes];
  const auto column = [&](int64_t i) -> Vec& { return columns[i / kLanes][i % kLanes]; };
  ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Vec block[kLanes];
    const float* in = from.data + i;
    ZENTF_UNROLL for (int r = 0; r < kLanes; ++r, Advance(in, from.stride)) {
      block[r] = r < to.rows ? Load(in, lanes) : Vec{};
    }
    Transpose(block);
    ZENTF_UNROLL for (int c = 0; c < kLanes; ++c) columns[i / kLanes][c] = block[c];
  });
  Vec peak = Splat(guards.least_peak);
  Vec sum = Splat(guards.trace);
  for (int64_t i = 0; i < to.columns; ++i) peak = Max(peak, column(i));
  for (int64_t i = 0; i < to.columns; ++i) sum += column(i) = ScaledExp(column(i) - peak);
  const Vec scale = 1 / sum;
  ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Vec block[kLanes];
    ZENTF_UNROLL for (int c = 0; c < kLanes; ++c) block[c] = columns[i / kLanes][c] * scale;
    Transpose(block);
    float* out = to.data + i;
    ZENTF_UNROLL for (int r = 0; r < kLanes; ++r, Advance(out, to.stride)) {
      if (r < to.rows) Store(out, block[r], lanes);
    }
  });
}

// The three passes each go over several rows, so that one row's sum across lanes overlaps the next
// row's loads. A NaN that the maximum drops still reaches every output through the sum.
// The powers' common scale cancels, and lets an output be denormal.
void Softmax(const Source& source, const Target& target, bool safe) {
  // Copies cannot alias the stores.
  const Source from = source;
  const Target to = target;
  constexpr int64_t kGroup = 4;
  const Safeguards guards = safe ? kGuarded : kUnguarded;
  int64_t first = 0;
  for (; to.columns > 0 && to.columns <= kNarrowColumns && first < to.rows; first += kLanes) {
    SoftmaxInLanes(
        {from.data + first * from.stride, from.stride},
        {to.data + first * to.stride, to.stride, Least(kLanes, to.rows - first), to.columns},
        guards);
  }
  for (; first < to.rows; first += kGroup) {
    const int64_t rows = to.rows - first < kGroup ? to.rows - first : kGroup;
    const float* in = from.data + first * from.stride;
    float* out = to.data + first * to.stride;
    Vec peaks[kGroup];
    Vec scales[kGroup];
    for (int64_t r = 0; r < rows; ++r) {
      peaks[r] = Fold(to.columns, guards.least_peak, kMax, Reading(in + r * from.stride));
    }
    for (int64_t r = 0; r < rows; ++r) {
      const Vec peak = peaks[r];
      const float* logits = in + r * from.stride;
      float* powers = out + r * to.stride;
      scales[r] =
          1 / Fold(to.columns, guards.trace, kAdd, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
            const Vec power = ScaledExp(Load(logits + i, lanes) - peak);
            Store(powers + i, power, lanes);
            return power;
          });
    }
    for (int64_t r = 0; r < rows; ++r) {
      float* row = out + r * to.stride;
      const Vec scale = scales[r];
      ForEachVector(to.columns, [&](int64_t i, auto lanes) {
        Store(row + i, Load(row + i, lanes) * scale, lanes);
      });
    }
  }
}

// The variance is taken about the mean, and the mean's own rounding error is measured in the same
// pass and taken out, so a mean far larger than the spread costs no accuracy.
ZENTF_INLINE Moments MomentsOf(const float* values, int64_t count, bool centred) {
  const float share = 1 / static_cast<float>(count);
  const Vec mean = centred ? Fold(count, 0, kAdd, Reading(values)) * share : Vec{};
  Vec drift{};
  const Vec squares = Fold(count, 0, kAdd, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec deviation = Load(values + i, lanes) - mean;
    drift += Keep(deviation, lanes, Vec{});
    return deviation * deviation;
  });
  return {mean[0], centred ? SumOfLanes(drift)[0] * share : 0, squares[0] * share};
}

ZENTF_INLINE void Standardize(const float* values, int64_t count, float mean, float scale,
                              float shift, float* out) {
  const Vec scales = Splat(scale), shifts = Splat(shift);
  ForEachVector(count, [&](int64_t i, auto lanes) {
    Store(out + i, MulAdd(Load(values + i, lanes) - mean, scales, shifts), lanes);
  });
}

void Normalize(const float* row, const float* residual, int64_t count, bool centred, float epsilon,
               float* out) {
  if (residual != nullptr) {
    ForEachVector(count, [&](int64_t i, auto lanes) {
      Store(out + i, Load(row + i, lanes) + Load(residual + i, lanes), lanes);
    });
    row = out;
  }
  const auto [mean, drift, square] = MomentsOf(row, count, centred);
  const float scale = 1 / Sqrt(Max(Vec{}, Splat(square - drift * drift)) + epsilon)[0];
  Standardize(row, count, mean, scale, -drift * scale, out);
}

// As MomentsOf, for several vectors of columns at once, which hide each other's latency.
template <int kVectors>
ZENTF_INLINE void MomentsDown(const Source& from, int64_t rows, int64_t column, int64_t count,
                              auto lanes, Moments* out) {
  Vec means[kVectors] = {}, drifts[kVectors] = {}, squares[kVectors] = {};
  const auto for_each = [&](auto visit) ZENTF_INLINE_LAMBDA {
    const float* row = from.data + column;
    for (int64_t i = 0; i < rows; ++i, row += from.stride) {
      ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) visit(v, Load(row + v * kLanes, lanes));
    }
  };
  const float share = 1 / static_cast<float>(rows);
  for_each([&](int v, Vec value) ZENTF_INLINE_LAMBDA { means[v] += value; });
  ZENTF_UNROLL for (Vec& mean : means) mean *= share;
  for_each([&](int v, Vec value) ZENTF_INLINE_LAMBDA {
    const Vec deviation = value - means[v];
    drifts[v] += deviation;
    squares[v] = MulAdd(deviation, deviation, squares[v]);
  });
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec mean = means[v], drift = drifts[v] * share, square = squares[v] * share;
    for (int i = 0; i < count; ++i) out[column + v * kLanes + i] = {mean[i], drift[i], square[i]};
  }
}

void ColumnMoments(const Source& from, int64_t rows, int64_t columns, Moments* out) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= columns; done += 4 * kLanes)
    MomentsDown<4>(from, rows, done, kLanes, Whole(), out);
  ForEachVector(columns - done, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    MomentsDown<1>(from, rows, done + i, Least(kLanes, columns - done - i), lanes, out);
  });
}

// Few values pass, so one branch serves a word of bits.
int64_t Above(const float* values, int64_t count, float bar, int32_t* places) {
  constexpr int kWord = 64;
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kWord) {
    uint64_t passed = 0;
    if (first + kWord <= count) {
      ZENTF_UNROLL for (int i = 0; i < kWord; i += kLanes) passed |=
          uint64_t{BitsFor(Load(values + first + i) <= bar)} << i;
      passed = ~passed;
    } else {
      for (int64_t i = first; i < count; ++i)
        passed |= uint64_t{!(values[i] <= bar)} << (i - first);
    }
    for (; passed != 0; passed &= passed - 1)
      places[found++] = static_cast<int32_t>(first + __builtin_ctzll(passed));
  }
  return found;
}

// A lane for each of the codes that start at `bytes`. It may have other bits above them.
template <int kBits>
ZENTF_INLINE Words LoadCodes(const uint8_t* bytes) {
  if constexpr (kBits == 8) {
    uint8_t packed __attribute__((vector_size(kLanes)));
    __builtin_memcpy(&packed, bytes, sizeof(packed));
    return __builtin_convertvector(packed, Words);
  } else {
    using Pairs = uint64_t __attribute__((vector_size(sizeof(Vec))));
    uint8_t packed __attribute__((vector_size(kLanes / 2)));
    __builtin_memcpy(&packed, bytes, sizeof(packed));
    const Pairs pairs = __builtin_convertvector(packed, Pairs);
    return reinterpret_cast<Words>(pairs | pairs << 28);
  }
}

// Flipping the top bit makes a signed code unsigned, and greater by as much.
template <int kBits>
void AddCodes(const CodeRun& run, float* out) {
  constexpr uint32_t kMask = (1 << kBits) - 1;
  const auto [row, begin, end, is_signed, zero, factor, offset] = run;
  const uint32_t flip = is_signed ? 1 << (kBits - 1) : 0;
  const auto bias = static_cast<float>(flip);
  for (int64_t i = begin; i < end;) {
    const uint8_t* bytes = row + i * kBits / 8;
    if (i * kBits % 8 == 0 && i + kLanes <= end) {
      const Vec levels = ToFloats((LoadCodes<kBits>(bytes) & kMask) ^ flip) - bias - zero;
      Store(out + i, MulAdd(levels, Splat(factor), Load(out + i) + offset));
      i += kLanes;
    } else {
      const float level =
          static_cast<float>((*bytes >> i * kBits % 8 & kMask) ^ flip) - bias - zero;
      out[i] = MulAdd(Splat(level), Splat(factor), Splat(out[i] + offset))[0];
      ++i;
    }
  }
}

}  // namespace

constinit const ReduceKernels kReduce = {
    Combine,   Sum,       Maximum,     Magnitude,     Dots,  Softmax,
    Normalize, MomentsOf, Standardize, ColumnMoments, Above, {AddCodes<8>, AddCodes<4>}};

}  // namespace zentf::ZENTF_ISA
