// One pass over a tile for each instruction of a formula.
#include "tensorflow_plugin/microkernels/finish.h"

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
void Map(Function function, const Source* next, Target to, Sources... sources) {
  if constexpr (kOperands > 0) {
    if (next->splat)
      return Map<kOperands - 1, Readers..., Same>(function, next + 1, to, sources..., *next);
    Map<kOperands - 1, Readers..., Each>(function, next + 1, to, sources..., *next);
  } else {
    const auto map_row = [&](float* out, Readers... readers) ZENTF_INLINE_LAMBDA {
      ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
        Store(out + i, function(readers.At(i, lanes)...), lanes);
      });
    };
    for (int64_t r = 0; r < to.rows; ++r) map_row(to.data + r * to.stride, Readers(sources, r)...);
  }
}

Vec Truth(Ints condition) { return condition ? Splat(1) : Vec{}; }

void Apply(Opcode opcode, const Source* operands, Target to) {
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
    case Opcode::kAdd:
    case Opcode::kBiasAdd:
    case Opcode::kAddSame:           ZENTF_BINARY(a + b);
    case Opcode::kSub:               ZENTF_BINARY(a - b);
    case Opcode::kMul:               ZENTF_BINARY(a * b);
    case Opcode::kDiv:               ZENTF_BINARY(a / b);
    case Opcode::kMax:               ZENTF_BINARY(MaxOrNan(a, b));
    case Opcode::kMin:               ZENTF_BINARY(MinOrNan(a, b));
    case Opcode::kSquaredDifference: ZENTF_BINARY((a - b) * (a - b));
    case Opcode::kLeakyRelu:         ZENTF_BINARY(a > 0 ? a : a * b);
    case Opcode::kLess:              ZENTF_BINARY(Truth(a < b));
    case Opcode::kLessEqual:         ZENTF_BINARY(Truth(a <= b));
    case Opcode::kEqual:             ZENTF_BINARY(Truth(a == b));
    case Opcode::kSelect:
      return Map<3>([](Vec a, Vec b, Vec c) { return a != 0 ? b : c; }, operands, to);
  }
    // clang-format on
#undef ZENTF_UNARY
#undef ZENTF_BINARY
}

void FinishRows(Source from, const Finish& shared, Target to) {
  const Finish finish = shared;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < to.rows; ++row) {
    ForEachVector(to.columns, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      Vec value[1][1] = {{Load(from.data + row * from.stride + i, lanes)}};
      FinishTile(value, finish, row, i, lanes);
      Store(to.data + row * to.stride + i, value[0][0], lanes);
    });
  }
}

}  // namespace

constinit const ElementwiseKernels kElementwise = {Apply, FinishRows};

}  // namespace zentf::ZENTF_ISA
