// Turns floats into integers, and back.
#include <cstring>
#include <utility>

#include "engine/microkernels/finish.h"
#include "engine/microkernels/symmetric.h"
#include "engine/simd/bytes.h"

namespace zentf::ZENTF_ISA {
namespace {

using Kind = Quantisation::Kind;

// A value whose short is at least this large has about the precision of bfloat16. If fewer than
// one in so many of a row's nonzero values have, a few huge features have drowned out the others.
constexpr float kPreciseShort = 64;
constexpr int kValuesForEachPrecise = 16;

// The levels of a vector of columns.
struct LevelVectors {
  template <typename Lanes>
  ZENTF_INLINE LevelVectors(const Levels& levels, int64_t column, Lanes lanes)
      : how(levels.quantisation) {
    const auto row = [&](LevelRow which) ZENTF_INLINE_LAMBDA {
      return how.per_channel ? Load(levels.Row(which) + column, lanes) : Splat(*levels.Row(which));
    };
    scale = row(kLevelScale);
    zero_point = row(kLevelZeroPoint);
    factor = row(kLevelFactor);
    low = row(kLevelLow);
    high = row(kLevelHigh);
  }

  // code - zero point. Each operation is the framework's own, so that every tie goes its way.
  template <Kind kKind>
  ZENTF_INLINE Vec StepsTo(Vec value) const {
    const Vec clamped = Max(low, Min(high, value));
    if (kKind == Kind::kSymmetric)
      return how.ties_to_even ? Round(clamped * factor) : Floor(clamped * factor + 0.5F);
    if (kKind == Kind::kAffine) return Round(clamped / factor);
    const Vec shifted = clamped - low;
    return Floor((kKind == Kind::kNudgedDividing ? shifted / factor : shifted * factor) -
                 zero_point + 0.5F);
  }

  ZENTF_INLINE Vec StepsTo(Vec value) const {
    if (how.kind == Kind::kSymmetric) return StepsTo<Kind::kSymmetric>(value);
    if (how.kind == Kind::kAffine) return StepsTo<Kind::kAffine>(value);
    return how.kind == Kind::kNudgedDividing ? StepsTo<Kind::kNudgedDividing>(value)
                                             : StepsTo<Kind::kNudged>(value);
  }

  // It may be negative, for the narrowing to a byte to clamp.
  template <Kind kKind>
  ZENTF_INLINE Vec CodeOf(Vec value) const {
    if (kKind != Kind::kCalibrated) return StepsTo<kKind>(value) + zero_point;
    return MulAdd(Min(high, value), factor, zero_point);
  }

  const Quantisation how;
  Vec scale, zero_point, factor, low, high;
};

// Calls body(levels, row, column, lanes) for each vector of a block. A few rows share the loads of
// the levels.
template <typename Body>
ZENTF_INLINE void ForEachWithLevels(const Levels& shared, int64_t rows, int64_t columns,
                                    Body body) {
  constexpr int64_t kRowsAtOnce = 8;
  const Levels levels = shared;  // A copy cannot alias the stores.
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t end = first + kRowsAtOnce < rows ? first + kRowsAtOnce : rows;
    ForEachVector(columns, [&](int64_t column, auto lanes) ZENTF_INLINE_LAMBDA {
      const LevelVectors own(levels, column, lanes);
      for (int64_t row = first; row < end; ++row) body(own, row, column, lanes);
    });
  }
}

int16_t* ShortsIn(const CodeTarget& to, int64_t row) {
  return reinterpret_cast<int16_t*>(to.data + row * to.stride);
}

float LargestLane(Vec values) {
  return AcrossLanes(values, [](Vec a, Vec b) { return Max(a, b); })[0];
}

void RoundToLevels(const Source& source, const Levels& levels, const Target& target) {
  const Source from = source;
  const Target to = target;
  ForEachWithLevels(levels, to.rows, to.columns,
                    [&](const LevelVectors& own, int64_t row, int64_t column, auto lanes) {
                      const Vec value = Load(from.data + row * from.stride + column, lanes);
                      Vec rounded = own.StepsTo(value) * own.scale;
                      // FakeQuant gives zeros for the range [0, 0], even from NaN.
                      if (own.how.kind != Kind::kSymmetric)
                        rounded = own.scale == 0 ? Vec{} : rounded;
                      Store(to.data + row * to.stride + column, rounded, lanes);
                    });
}

// A panel's width at a time, whose levels stay in registers and whose codes are narrowed together.
template <Kind kKind>
bool QuantiseAs(const Source& source, const Levels& shared, const CodeTarget& target) {
  const Source from = source;
  const Levels levels = shared;
  const CodeTarget to = target;
  Ints unordered = {};
  const auto quantise = [&]<size_t... kIndices>(int64_t column, auto lanes,
                                                std::index_sequence<kIndices...>) {
    const LevelVectors own[] = {LevelVectors(levels, column + kIndices * kLanes, lanes)...};
    for (int64_t row = 0; row < to.rows; ++row) {
      Ints codes[sizeof...(kIndices)];
      ZENTF_UNROLL for (size_t v = 0; v < sizeof...(kIndices); ++v) {
        const Vec value = Load(from.data + row * from.stride + column + v * kLanes, lanes);
        const Vec code = Keep(own[v].template CodeOf<kKind>(value), lanes, Vec{});
        unordered |= code != code;
        codes[v] = NearestInts(code);
      }
      StoreBytes(to.data + row * to.stride + column, codes, sizeof...(kIndices) * lanes.count);
    }
  };
  int64_t done = 0;
  for (; done + kPanelWidth <= to.columns; done += kPanelWidth)
    quantise(done, Whole(), std::make_index_sequence<kPanelVectors>());
  ForEachVector(to.columns - done, [&](int64_t i, auto lanes) {
    quantise(done + i, lanes, std::make_index_sequence<1>());
  });
  return BitsFor(unordered) == 0;
}

bool Quantise(const Source& from, const Levels& levels, const CodeTarget& to) {
  switch (levels.quantisation.kind) {
    case Kind::kNudged:
      return QuantiseAs<Kind::kNudged>(from, levels, to);
    case Kind::kNudgedDividing:
      return QuantiseAs<Kind::kNudgedDividing>(from, levels, to);
    case Kind::kCalibrated:
      return QuantiseAs<Kind::kCalibrated>(from, levels, to);
    case Kind::kAffine:
      return QuantiseAs<Kind::kAffine>(from, levels, to);
    default:
      return QuantiseAs<Kind::kSymmetric>(from, levels, to);
  }
}

void Dequantise(const CodeSource& source, const Levels& levels, const Target& target) {
  const CodeSource from = source;
  const Target to = target;
  ForEachWithLevels(levels, to.rows, to.columns,
                    [&](const LevelVectors& own, int64_t row, int64_t column, auto lanes) {
                      const Vec code = ToFloats(LoadBytes(from.data + row * from.stride + column));
                      Store(to.data + row * to.stride + column, (code - own.zero_point) * own.scale,
                            lanes);
                    });
}

// Row by row, since a row's last vector may run over the start of the next.
void Widen(const CodeSource& source, int16_t zero_point, const CodeTarget& target) {
  const CodeSource from = source;
  const CodeTarget to = target;
  for (int64_t row = 0; row < to.rows; ++row) {
    for (int64_t i = 0; i < to.columns; i += 2 * kLanes)
      WidenBytes(from.data + row * from.stride + i, zero_point, ShortsIn(to, row) + i);
  }
}

void AddCodes(const uint8_t* a, const uint8_t* b, const CodeSum& sum, int64_t count, uint8_t* out) {
  const Vec a_scale = Splat(sum.a_scale), b_scale = Splat(sum.b_scale), bias = Splat(sum.bias);
  const int32_t zero_point = sum.zero_point;
  const auto codes = [&](int64_t at) ZENTF_INLINE_LAMBDA {
    return NearestInts(MulAdd(ToFloats(LoadBytes(a + at)), a_scale,
                              MulAdd(ToFloats(LoadBytes(b + at)), b_scale, bias))) +
           zero_point;
  };
  int64_t done = 0;
  for (; done + kPanelWidth <= count; done += kPanelWidth) {
    Ints some[kPanelVectors];
    ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) some[v] = codes(done + v * kLanes);
    StoreBytes(out + done, some, kPanelWidth);
  }
  ForEachVector(count - done, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    StoreBytes(out + done + i, {codes(done + i)}, lanes.count);
  });
}

Folded Fold(const AffineParts& shared, float* affine, int64_t stride) {
  const AffineParts parts = shared;
  const Finish& finish = parts.finish;
  Vec poison = {};
  Ints above_zero = {};
  // It is the distance from the zero point that a tie makes even, so an odd one must wait.
  const bool rounds_to_even = parts.output != nullptr && parts.output->quantisation.ties_to_even;
  const int32_t after_rounding =
      rounds_to_even ? static_cast<int32_t>(*parts.output->Row(kLevelZeroPoint)) % 2 : 0;
  ForEachVector(parts.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Vec scale = parts.scales != nullptr ? Load(parts.scales + i, lanes) : Splat(1);
    if (parts.input != nullptr) {
      const LevelVectors levels(*parts.input, i, lanes);
      scale *= levels.scale;
    }
    Vec bias = {}, residual_scale = {};
    const auto multiply = [&](Vec factor) ZENTF_INLINE_LAMBDA {
      scale *= factor;
      bias *= factor;
      residual_scale *= factor;
    };
    for (const Term* term = finish.terms; term != finish.terms + finish.term_count; ++term) {
      if (term->kind == Term::Kind::kAddResidual) {
        residual_scale = Splat(1);
        if (parts.residual == nullptr) continue;
        const LevelVectors levels(*parts.residual, i, lanes);
        residual_scale = levels.scale;
        bias -= levels.zero_point * levels.scale;
        continue;
      }
      const Vec operand =
          term->splat ? Splat(*term->data) : Load(term->data + finish.column + i, lanes);
      if (term->kind == Term::Kind::kMultiply) multiply(operand);
      if (term->kind == Term::Kind::kAdd) bias += operand;
      if (term->kind == Term::Kind::kSubtract) bias -= operand;
    }
    Vec bounds[] = {Splat(finish.clamps ? finish.low : -kInfinity),
                    Splat(finish.clamps ? finish.high : kInfinity)};
    const auto& [low, high] = bounds;
    if (parts.output != nullptr) {
      const LevelVectors levels(*parts.output, i, lanes);
      multiply(levels.scale != 0 ? 1 / levels.scale : Vec{});
      const Vec zero_point = levels.zero_point - static_cast<float>(after_rounding);
      bias += zero_point + (rounds_to_even ? 0 : 0.5F);
      // Many results lie on a bound, such as ReLU6's, so its code must be exact even at a tie.
      for (Vec& bound : bounds) bound = levels.StepsTo(bound) + zero_point;
      above_zero |= Keep(low + static_cast<float>(after_rounding), lanes, Vec{}) > 0;
    }
    poison += Keep((scale + bias + residual_scale) * 0, lanes, Vec{});
    const Vec rows[kAffineRows] = {scale, bias, residual_scale, low, high};
    ZENTF_UNROLL for (int row = 0; row < kAffineRows; ++row)
        Store(affine + row * stride + i, rows[row]);
  });
  const bool is_finite = BitsFor(poison != 0) == 0;
  // Narrowing to a byte clamps at 0 by itself.
  if (parts.output != nullptr) return {is_finite, BitsFor(above_zero) != 0, true, after_rounding};
  return {is_finite, finish.clamps, finish.clamps && finish.high != kInfinity};
}

// Two chains of each kind halve the wait for a short row.
ZENTF_INLINE Span SpanOf(const float* values, int64_t count) {
  Vec lows[2] = {}, highs[2] = {}, poisons[2] = {};
  const auto take = [&](int chain, Vec value) ZENTF_INLINE_LAMBDA {
    lows[chain] = Min(value, lows[chain]);
    highs[chain] = Max(value, highs[chain]);
    poisons[chain] = MulAdd(value, Vec{}, poisons[chain]);
  };
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    take(0, Load(values + done));
    take(1, Load(values + done + kLanes));
  }
  ForEachVector(count - done, [&](int64_t i, auto lanes)
                                  ZENTF_INLINE_LAMBDA { take(0, Load(values + done + i, lanes)); });
  if (BitsFor(poisons[0] + poisons[1] != 0) != 0) return {__builtin_nanf(""), __builtin_nanf("")};
  // After a ReLU there is no negative value, which saves a reduction.
  const Vec low = Min(lows[0], lows[1]);
  return {BitsFor(low < 0) != 0 ? -LargestLane(-low) : 0, LargestLane(Max(highs[0], highs[1]))};
}

ZENTF_INLINE void ToBytes(const float* values, int64_t count, const OwnLevels& levels,
                          uint8_t* out) {
  const Vec factor = Splat(levels.factor),
            zero_point = Splat(static_cast<float>(levels.zero_point));
  const auto codes = [&](Vec value) ZENTF_INLINE_LAMBDA {
    return NearestInts(MulAdd(value, factor, zero_point));
  };
  int64_t done = 0;
  for (; done + kPanelWidth <= count; done += kPanelWidth) {
    Ints some[kPanelVectors];
    ZENTF_UNROLL for (int v = 0; v < kPanelVectors; ++v) some[v] =
        codes(Load(values + done + v * kLanes));
    StoreBytes(out + done, some, kPanelWidth);
  }
  ForEachVector(count - done, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    StoreBytes(out + done + i, {codes(Load(values + done + i, lanes))}, kLanes);
  });
}

void RowsToBytes(const Source& source, const CodeTarget& target, float* scales,
                 int32_t* zero_points) {
  const Source from = source;
  const CodeTarget to = target;
  // A row's levels take some 50 cycles to arrive, in which the next rows can be measured.
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < to.rows; first += kRowsAtOnce) {
    const int64_t count = to.rows - first < kRowsAtOnce ? to.rows - first : kRowsAtOnce;
    OwnLevels levels[kRowsAtOnce];
    for (int64_t i = 0; i < count; ++i)
      levels[i] = LevelsOver(SpanOf(from.data + (first + i) * from.stride, to.columns));
    for (int64_t i = 0, row = first; i < count; ++i, ++row) {
      ToBytes(from.data + row * from.stride, to.columns, levels[i], to.data + row * to.stride);
      scales[row] = levels[i].scale;
      zero_points[row] = levels[i].zero_point;
    }
  }
}

struct Sizes {
  float square_norm;
  Vec magnitudes;
};

ZENTF_INLINE Sizes SizesOf(const float* row, int64_t count, const float* balance) {
  Vec squares[2] = {}, magnitudes = {};
  const auto take = [&](int chain, int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec value = Load(row + i, lanes) * Load(balance + i, lanes);
    squares[chain] = MulAdd(value, value, squares[chain]);
    magnitudes = Max(Abs(value), magnitudes);
  };
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes) {
    take(0, done, Whole());
    take(1, done + kLanes, Whole());
  }
  ForEachVector(count - done,
                [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA { take(0, done + i, lanes); });
  return {SumOfLanes(squares[0] + squares[1])[0], magnitudes};
}

float SquareNorms(const Source& from, int64_t rows, int64_t columns, const float* balance,
                  float* out) {
  Vec magnitudes = {};
  for (int64_t row = 0; row < rows; ++row) {
    const Sizes sizes = SizesOf(from.data + row * from.stride, columns, balance);
    out[row] = sizes.square_norm;
    magnitudes = Max(sizes.magnitudes, magnitudes);
  }
  return LargestLane(magnitudes);
}

// Gives whether enough of the values keep their precision.
ZENTF_INLINE bool RowToShorts(const float* row, int64_t count, const float* balance, float factor,
                              int16_t* out) {
  const auto scaled = [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    return Load(row + i, lanes) * Load(balance + i, lanes) * factor;
  };
  Ints counts = {};
  ForEachVector(count, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec value = scaled(i, lanes);
    counts -= Abs(value) >= kPreciseShort;
    StoreShorts(out + i, NearestInts(value));
  });
  const float most_nonzero = SumOfLanes(ToFloats(counts))[0] * kValuesForEachPrecise;
  if (most_nonzero >= static_cast<float>(count)) return true;
  counts = Ints{};
  ForEachVector(
      count, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA { counts -= scaled(i, lanes) != 0; });
  return most_nonzero >= SumOfLanes(ToFloats(counts))[0];
}

int64_t ToShorts(const Source& source, const float* balance, float factor,
                 const CodeTarget& target) {
  const Source from = source;
  const CodeTarget to = target;
  int64_t imprecise = 0;
  for (int64_t row = 0; row < to.rows; ++row) {
    if (!RowToShorts(from.data + row * from.stride, to.columns, balance, factor, ShortsIn(to, row)))
      ++imprecise;
  }
  return imprecise;
}

void RowsToShorts(const Source& source, const float* balance, const CodeTarget& target,
                  float* scales) {
  const Source from = source;
  const CodeTarget to = target;
  constexpr int64_t kRowsAtOnce = 4;  // As in RowsToBytes.
  for (int64_t first = 0; first < to.rows; first += kRowsAtOnce) {
    const int64_t end = first + kRowsAtOnce < to.rows ? first + kRowsAtOnce : to.rows;
    for (int64_t row = first; row < end; ++row) {
      const Sizes sizes = SizesOf(from.data + row * from.stride, to.columns, balance);
      scales[row] = ScaleOfShorts(sizes.square_norm, LargestLane(sizes.magnitudes), to.columns);
    }
    for (int64_t row = first; row < end; ++row) {
      const float factor = scales[row] > 0 ? 1 / scales[row] : 0;
      if (!RowToShorts(from.data + row * from.stride, to.columns, balance, factor,
                       ShortsIn(to, row))) {
        scales[row] = __builtin_nanf("");
      }
    }
  }
}

void Maximum(const uint8_t* const* rows, int64_t row_count, int64_t columns, uint8_t* out) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Vec))));
  constexpr int64_t kBytes = sizeof(Bytes);
  for (int64_t i = 0; i < columns; i += kBytes) {
    Bytes most = {};
    for (int64_t row = 0; row < row_count; ++row) {
      Bytes each;
      std::memcpy(&each, rows[row] + i, kBytes);
      most = each > most ? each : most;
    }
    if (columns - i >= kBytes) {
      std::memcpy(out + i, &most, kBytes);
    } else {
      std::memcpy(out + i, &most, columns - i);
    }
  }
}

}  // namespace

constinit const CodeKernels kCodes = {
    .fold = Fold,
    .round_to_levels = RoundToLevels,
    .quantise = Quantise,
    .dequantise = Dequantise,
    .widen = Widen,
    .add = AddCodes,
    .span = SpanOf,
    .to_bytes = ToBytes,
    .square_norms = SquareNorms,
    .to_shorts = ToShorts,
    .rows_to_bytes = RowsToBytes,
    .rows_to_shorts = RowsToShorts,
    .maximum = Maximum,
};

}  // namespace zentf::ZENTF_ISA
