// One pass over a tile for each instruction of a formula.
#include "engine/microkernels/finish.h"

namespace zentf::ZENTF_ISA {
namespace {

// The two ways to read a row of an operand.
struct Each {
  const float* row;
  Each(const Source& source, int64_t r) : row(source.data + r * source.stride) {}
  Vec At(int64_t i, auto lanes) const { return Load(row + i, lanes); }
};

struct Same {
  Vec value;
  Same(const Source& source, int64_t r) : value(Splat(source.data[r * source.stride])) {}
  Vec At(int64_t /*i*/, auto /*lanes*/) const { return value; }
};

// Picks a reader for one operand after another, then runs the loop made for that combination.
template <int kOperands, typename... Readers, typename Function, typename... Sources>
void Map(Function function, const Source* next, const Target& target, const Sources&... sources) {
  if constexpr (kOperands > 0) {
    if (next->splat)
      return Map<kOperands - 1, Readers..., Same>(function, next + 1, target, sources..., *next);
    Map<kOperands - 1, Readers..., Each>(function, next + 1, target, sources..., *next);
  } else {
    const Target to = target;  // A copy cannot alias the stores.
    const auto map_row = [&](float* out, Readers... readers) ZENTF_INLINE_LAMBDA {
      ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
        Store(out + i, function(readers.At(i, lanes)...), lanes);
      });
    };
    for (int64_t r = 0; r < to.rows; ++r) map_row(to.data + r * to.stride, Readers(sources, r)...);
  }
}

Vec Truth(Ints condition) { return condition ? Splat(1) : Vec{}; }

void ApplyToRows(Opcode opcode, const Source* operands, const Target& to) {
#define ZENTF_UNARY(expression) \
  return Map<1>([](Vec a) ZENTF_INLINE_LAMBDA { return expression; }, operands, to)
#define ZENTF_BINARY(expression) \
  return Map<2>([](Vec a, Vec b) ZENTF_INLINE_LAMBDA { return expression; }, operands, to)
  // clang-format off
  switch (opcode) {
    case Opcode::kCopy:              ZENTF_UNARY(a);
    case Opcode::kNeg:               ZENTF_UNARY(-a);
    case Opcode::kAbs:               ZENTF_UNARY(Abs(a));
    case Opcode::kSquare:            ZENTF_UNARY(a * a);
    case Opcode::kSqrt:              ZENTF_UNARY(Sqrt(a));
    case Opcode::kRsqrt:             ZENTF_UNARY(1 / Sqrt(a));
    case Opcode::kExp:               ZENTF_UNARY(Exp(a));
    case Opcode::kLog:               ZENTF_UNARY(Log(a));
    case Opcode::kExpm1:             ZENTF_UNARY(Expm1(a));
    case Opcode::kLog1p:             ZENTF_UNARY(Log1p(a));
    case Opcode::kSin:               ZENTF_UNARY(Sine(a, 0));
    case Opcode::kCos:               ZENTF_UNARY(Sine(a, 1));
    case Opcode::kFloor:             ZENTF_UNARY(Floor(a));
    case Opcode::kTanh:              ZENTF_UNARY(Tanh(a));
    case Opcode::kSigmoid:           ZENTF_UNARY(Sigmoid(a));
    case Opcode::kSoftplus:          ZENTF_UNARY(Softplus(a));
    case Opcode::kErf:               ZENTF_UNARY(Erf(a));
    case Opcode::kErfc:              ZENTF_UNARY(Erfc(a));
    case Opcode::kRelu:              ZENTF_UNARY(Max(Vec{}, a));
    case Opcode::kRelu6:             ZENTF_UNARY(Clamp(a, 0, 6));
    case Opcode::kElu:               ZENTF_UNARY(Elu(a));
    case Opcode::kSwish:             ZENTF_UNARY(Swish(a));
    case Opcode::kRoundToBFloat16:   ZENTF_UNARY(RoundToBFloat16(a));
    case Opcode::kRoundToFloat16:    ZENTF_UNARY(RoundToFloat16(a));
    case Opcode::kRound:             ZENTF_UNARY(Round(a));
    case Opcode::kTruncate:          ZENTF_UNARY(Truncate(a));
    case Opcode::kAdd:
    case Opcode::kBiasAdd:
    case Opcode::kAddSame:           ZENTF_BINARY(a + b);
    case Opcode::kSub:               ZENTF_BINARY(a - b);
    case Opcode::kMul:               ZENTF_BINARY(a * b);
    case Opcode::kDiv:               ZENTF_BINARY(a / b);
    case Opcode::kPow:               ZENTF_BINARY(Pow(a, b));
    case Opcode::kMax:               ZENTF_BINARY(MaxOrNan(a, b));
    case Opcode::kMin:               ZENTF_BINARY(MinOrNan(a, b));
    case Opcode::kSquaredDifference: ZENTF_BINARY((a - b) * (a - b));
    case Opcode::kHypot: ZENTF_BINARY(Hypot(a, b));
    case Opcode::kLeakyRelu:         ZENTF_BINARY(a > 0 ? a : a * b);
    case Opcode::kLess:              ZENTF_BINARY(Truth(a < b));
    case Opcode::kLessEqual:         ZENTF_BINARY(Truth(a <= b));
    case Opcode::kEqual:             ZENTF_BINARY(Truth(a == b));
    case Opcode::kHardSwish:
      return Map<3>([](Vec a, Vec b, Vec c) { return a * (Clamp(a + 3, 0, 6) * b) * c; }, operands, to);
    case Opcode::kToByteSteps:
      return Map<3>([](Vec a, Vec b, Vec c) { return MinOrNan(MaxOrNan(Round(a / b), c), c + 255); }, operands, to);
    case Opcode::kSelect:
    case Opcode::kSelectSame:
      return Map<3>([](Vec a, Vec b, Vec c) { return a != 0 ? b : c; }, operands, to);
  }
    // clang-format on
#undef ZENTF_UNARY
#undef ZENTF_BINARY
}

void FinishRows(const Source& source, const Finish& shared, const Target& target) {
  // Copies cannot alias the stores.
  const Source from = source;
  const Finish finish = shared;
  const Target to = target;
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* in = from.data + row * from.stride;
    float* out = to.data + row * to.stride;
    // Several vectors share the cost of walking the terms.
    constexpr int kVectors = 4;
    int64_t done = 0;
    for (; done + kVectors * kLanes <= to.columns; done += kVectors * kLanes) {
      Vec tile[1][kVectors];
      ForTile(tile, [&](Vec& value, int, int v)
                        ZENTF_INLINE_LAMBDA { value = Load(in + done + v * kLanes); });
      FinishTile(tile, finish, row, done, Whole());
      ForTile(tile, [&](Vec& value, int, int v)
                        ZENTF_INLINE_LAMBDA { Store(out + done + v * kLanes, value); });
    }
    ForEachVector(to.columns - done, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      Vec value[1][1] = {{Load(in + done + i, lanes)}};
      FinishTile(value, finish, row, done + i, lanes);
      Store(out + done + i, value[0][0], lanes);
    });
  }
}

void Blend(const Source& source, const Sample* samples, const Target& target) {
  // Copies cannot alias the stores.
  const Source from = source;
  const Target to = target;
  for (int64_t row = 0; row < to.rows; ++row) {
    const float share = samples[row].share;
    const float* in = from.data + samples[row].first * from.stride;
    ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      Vec value = Load(in + i, lanes);
      if (share != 0) value += (Load(in + from.stride + i, lanes) - value) * share;
      Store(to.data + row * to.stride + i, value, lanes);
    });
  }
}

void Rotate(const Source& source, const Source& cosines, const Source& sines,
            const Target& target) {
  const Target to = target;  // A copy cannot alias the stores.
  const int64_t half = to.columns / 2;
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* in = source.data + row * source.stride;
    const float* cosine = cosines.data + row * cosines.stride;
    const float* sine = sines.data + row * sines.stride;
    float* out = to.data + row * to.stride;
    ForEachVector(half, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      const int64_t j = half + i;
      const Vec first = Load(in + i, lanes), second = Load(in + j, lanes);
      Store(out + i, first * Load(cosine + i, lanes) - second * Load(sine + i, lanes), lanes);
      Store(out + j, second * Load(cosine + j, lanes) + first * Load(sine + j, lanes), lanes);
    });
  }
}

// Rows narrower than a vector, such as the pixels of a photo, run kLanes at a time as one row.
// The few that are left over run as they are.
class JoinedRows {
 public:
  explicit JoinedRows(const Target& to) : to_(to), whole_(to.rows - to.rows % kLanes) {}

  static bool Pay(const Target& to) {
    return to.columns < kLanes && to.stride == to.columns && to.rows >= 4 * kLanes;
  }
  bool CanRead(const Source& from) const {
    return from.stride == 0 || (!from.splat && from.stride == to_.columns);
  }

  Target target() const { return {to_.data, width(), whole_ / kLanes, width()}; }
  Source Join(const Source& from) {
    if (from.splat) return from;
    if (from.stride != 0) return {from.data, width()};
    float* copies = copies_[count_++];
    for (int64_t i = 0; i < width(); i += to_.columns) {
      const Part row(static_cast<int>(to_.columns));
      Store(copies + i, Load(from.data, row));
    }
    return {copies};
  }

  Target rest() const {
    return {to_.data + whole_ * to_.stride, to_.stride, to_.rows - whole_, to_.columns};
  }
  Source RestOf(const Source& from) const {
    return {from.data + whole_ * from.stride, from.stride, from.splat};
  }

 private:
  int64_t width() const { return to_.columns * kLanes; }

  const Target to_;
  const int64_t whole_;
  float copies_[kMaxTerms][kLanes * kLanes];  // Of operands that are the same in every row.
  int count_ = 0;
};

void Apply(Opcode opcode, const Source* operands, const Target& to) {
  if (!JoinedRows::Pay(to)) return ApplyToRows(opcode, operands, to);
  JoinedRows rows(to);
  Source joined[3];
  Source rest[3];
  for (int i = 0; i < OperandCount(opcode); ++i) {
    if (!rows.CanRead(operands[i])) return ApplyToRows(opcode, operands, to);
    joined[i] = rows.Join(operands[i]);
    rest[i] = rows.RestOf(operands[i]);
  }
  ApplyToRows(opcode, joined, rows.target());
  ApplyToRows(opcode, rest, rows.rest());
}

void FinishBlock(const Source& from, const Finish& finish, const Target& to) {
  if (!JoinedRows::Pay(to) || from.stride != to.columns || finish.residual != nullptr) {
    return FinishRows(from, finish, to);
  }
  JoinedRows rows(to);
  Term terms[kMaxTerms];
  for (int64_t i = 0; i < finish.term_count; ++i) {
    terms[i] = finish.terms[i];
    if (!terms[i].splat) terms[i].data = rows.Join({terms[i].data + finish.column}).data;
  }
  Finish joined = finish;
  joined.terms = terms;
  joined.column = 0;
  FinishRows(rows.Join(from), joined, rows.target());
  FinishRows(rows.RestOf(from), finish, rows.rest());
}

}  // namespace

constinit const ElementwiseKernels kElementwise = {Apply, Blend, FinishBlock, Rotate};

}  // namespace zentf::ZENTF_ISA
