#include <algorithm>
#include <array>

#include "tests/kernels/reference.h"

namespace zentf::test::reference {
namespace {

// Denormals are flushed, also on the way to a result that is a hundred times larger.
constexpr double kUnderflow = 100 * 0x1p-126;

double Larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double Smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }
bool MayBeZero(double value, double error) { return error > 0 && std::abs(value) <= error; }

// Whether the operands' errors straddle a point at which the value jumps.
bool NearJump(Opcode opcode, const std::array<Number, 3>& x) {
  if (opcode == Opcode::kEqual) return MayBeZero(x[0].value - x[1].value, x[0].error + x[1].error);
  if (opcode == Opcode::kTruncate)
    return std::abs(x[0].value) + x[0].error >= 0x1p31 && x[0].error > 0;
  // A wave may turn between the corners, and a negative base has whole exponents only.
  if (opcode == Opcode::kSin || opcode == Opcode::kCos) return x[0].error > 1e-3;
  if (opcode == Opcode::kPow) return x[0].value <= x[0].error && x[0].error + x[1].error > 0;
  if (opcode == Opcode::kLog) return MayBeZero(x[0].value, x[0].error);
  if (opcode == Opcode::kLog1p) return MayBeZero(x[0].value + 1, x[0].error);
  if (opcode == Opcode::kDiv) return MayBeZero(x[1].value, x[1].error);
  if (opcode == Opcode::kMul) {
    return (std::isinf(x[0].value) && MayBeZero(x[1].value, x[1].error)) ||
           (std::isinf(x[1].value) && MayBeZero(x[0].value, x[0].error));
  }
  return (OperandCount(opcode) == 3 || opcode == Opcode::kRsqrt || opcode == Opcode::kSqrt) &&
         MayBeZero(x[0].value, x[0].error);
}

Number Apply(Opcode opcode, const std::array<Number, 3>& x) {
  if (opcode == Opcode::kHardSwish) {
    const Number gate = Apply(Opcode::kRelu6, {Apply(Opcode::kAdd, {x[0], Number(3)})});
    const Number gated = Apply(Opcode::kMul, {x[0], Apply(Opcode::kMul, {gate, x[1]})});
    return Apply(Opcode::kMul, {gated, x[2]});
  }
  if (opcode == Opcode::kToByteSteps) {
    const Number steps = Apply(Opcode::kRound, {Apply(Opcode::kDiv, {x[0], x[1]})});
    const Number most = Apply(Opcode::kAdd, {x[2], Number(255)});
    return Apply(Opcode::kMin, {Apply(Opcode::kMax, {steps, x[2]}), most});
  }
  const int count = OperandCount(opcode);
  const auto all = [&](auto holds) { return std::all_of(x.begin(), x.begin() + count, holds); };
  Number result(Value(opcode, x[0].value, x[1].value, x[2].value), 0);
  if (NearJump(opcode, x) || !all([](const Number& each) { return each.error < kInf; })) {
    return {result.value, kInf};
  }
  if (!std::isfinite(result.value)) return result;
  if (result.magnitude > 1e37) return {result.value, kInf};

  // The operands' errors move the value furthest at a corner of their box.
  const bool exact = all([](const Number& each) { return each.error == 0; });
  for (int corner = 0; !exact && corner < 1 << count; ++corner) {
    const auto at = [&](int i) { return x[i].value + (corner >> i & 1 ? 1 : -1) * x[i].error; };
    const double moved = std::abs(Value(opcode, at(0), at(1), at(2)) - result.value);
    result.error = std::isnan(moved) ? kInf : std::max(result.error, moved);
  }

  // An epilogue may multiply out (x + b) * s, so it rounds values that had not yet cancelled.
  if (opcode >= Opcode::kAdd && opcode <= Opcode::kSub) {
    result.magnitude = x[0].magnitude + x[1].magnitude;
  }
  if (opcode == Opcode::kMul) result.magnitude = x[0].magnitude * x[1].magnitude;
  if (opcode == Opcode::kCopy) result.magnitude = x[0].magnitude;

  const double rounding = RelativeError(opcode, x[0].value);
  result.whole = all([](const Number& each) { return each.whole; }) && opcode != Opcode::kDiv &&
                 opcode != Opcode::kSqrt && rounding <= kRoundoff && result.magnitude < 0x1p24;
  if (!result.whole && rounding > 0) {
    result.error += rounding * (result.magnitude + result.error) + kUnderflow;
  }
  return result;
}

}  // namespace

double Value(Opcode opcode, double a, double b, double c) {
  // clang-format off
  switch (opcode) {
    case Opcode::kCopy:              return a;
    case Opcode::kNeg:               return -a;
    case Opcode::kAbs:               return std::abs(a);
    case Opcode::kSquare:            return a * a;
    case Opcode::kSqrt:              return std::sqrt(a);
    case Opcode::kRsqrt:             return 1 / std::sqrt(a);
    case Opcode::kExp:               return std::exp(std::min(a, a == kInf ? a : 700));
    case Opcode::kLog:               return std::log(a);
    case Opcode::kExpm1:             return std::expm1(std::min(a, a == kInf ? a : 700));
    case Opcode::kLog1p:             return std::log1p(a);
    case Opcode::kSin:               return std::sin(a);
    case Opcode::kCos:               return std::cos(a);
    case Opcode::kFloor:             return std::floor(a);
    case Opcode::kTanh:              return std::tanh(a);
    case Opcode::kSigmoid:           return 1 / (1 + std::exp(-a));
    case Opcode::kSoftplus:          return Larger(a, 0) + std::log1p(std::exp(-std::abs(a)));
    case Opcode::kErf:               return std::erf(a);
    case Opcode::kErfc:              return std::erfc(a);
    case Opcode::kRelu:              return Larger(a, 0);
    case Opcode::kRelu6:             return Smaller(Larger(a, 0), 6);
    case Opcode::kElu:               return a < 0 ? std::expm1(a) : a;
    case Opcode::kSwish:             return a / (1 + std::exp(-a));
    case Opcode::kRoundToBFloat16:   return static_cast<float>(BFloat16::From(a));
    case Opcode::kRoundToFloat16:    return static_cast<float>(Half::From(a));
    case Opcode::kRound:             return std::nearbyint(a);
    case Opcode::kTruncate:          return std::abs(a) < 0x1p31 ? std::trunc(a) + 0.0 : -0x1p31;
    case Opcode::kAdd:
    case Opcode::kBiasAdd:
    case Opcode::kAddSame:           return a + b;
    case Opcode::kSub:               return a - b;
    case Opcode::kMul:               return a * b;
    case Opcode::kDiv:               return a / b;
    case Opcode::kPow:               return static_cast<float>(std::pow(a, b));
    case Opcode::kMax:               return Larger(a, b);
    case Opcode::kMin:               return Smaller(a, b);
    case Opcode::kSquaredDifference: return (a - b) * (a - b);
    case Opcode::kHypot:             return std::hypot(a, b);
    case Opcode::kLeakyRelu:         return a > 0 ? a : a * b;
    case Opcode::kLess:              return a < b;
    case Opcode::kLessEqual:         return a <= b;
    case Opcode::kEqual:             return a == b;
    case Opcode::kHardSwish:         return a * (Smaller(Larger(a + 3, 0), 6) * b) * c;
    case Opcode::kToByteSteps:       return Smaller(Larger(std::nearbyint(a / b), c), c + 255);
    case Opcode::kSelectSame:
    case Opcode::kSelect:            return a != 0 ? b : c;
  }
  // clang-format on
  return kNan;
}

double RelativeError(Opcode opcode, double a) {
  constexpr double kUlp = 2 * kRoundoff;
  switch (opcode) {
    case Opcode::kSquare:
    case Opcode::kSqrt:
    case Opcode::kAdd:
    case Opcode::kBiasAdd:
    case Opcode::kAddSame:
    case Opcode::kSub:
    case Opcode::kMul:
    case Opcode::kDiv:
    case Opcode::kLeakyRelu:
      return kRoundoff;
    case Opcode::kRsqrt:
    case Opcode::kSquaredDifference:
    case Opcode::kHypot:
    case Opcode::kElu:
    case Opcode::kSin:
    case Opcode::kCos:
    case Opcode::kPow:
      return 2 * kUlp;
    case Opcode::kLog:
      return 3 * kUlp;
    case Opcode::kExp:
    case Opcode::kExpm1:
    case Opcode::kLog1p:
    case Opcode::kTanh:
    case Opcode::kSigmoid:
    case Opcode::kSwish:
    case Opcode::kErf:
      return 4 * kUlp;
    case Opcode::kSoftplus:
      return 5 * kUlp;
    case Opcode::kErfc:
      return 8e-7 + 6e-8 * std::min(a * a, 100.0);
    default:
      return 0;
  }
}

Array Evaluate(const Formula& formula, const std::vector<Array>& inputs) {
  std::vector<Array> results;
  for (const Instruction& instruction : formula) {
    std::vector<Array> operands;
    Dims shape;
    for (int i = 0; i < OperandCount(instruction.opcode); ++i) {
      const Operand& operand = instruction.operands[i];
      const auto& arrays = operand.kind == Operand::Kind::kInput ? inputs : results;
      const bool constant = operand.kind == Operand::Kind::kConstant;
      operands.push_back(constant ? Array({}, operand.constant) : arrays[operand.index]);
      shape = Broadcast(shape, operands.back().shape);
    }
    for (Array& operand : operands) operand = BroadcastTo(operand, shape);
    Array& result = results.emplace_back(shape);
    std::array<Number, 3> x;
    for (int64_t at = 0; at < result.size(); ++at) {
      for (size_t i = 0; i < operands.size(); ++i) x[i] = operands[i][at];
      result[at] = Apply(instruction.opcode, x);
    }
  }
  return formula.empty() ? inputs[0] : results.back();
}

}  // namespace zentf::test::reference
