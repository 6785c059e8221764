// Arithmetic on each element by itself, and casts.
#include <algorithm>
#include <cmath>
#include <limits>

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

Value FloatOperand(Op& op, size_t index = 0) {
  op.NeedEnabled(Feature::kElementwise);
  return op.Floats(index);
}

// The last bit of a 16-bit operand can change all of a comparison's result.
Value Exact(Op& op, size_t index) { return compose::WidenRounded(op.g, op.In(index)); }

template <Opcode kOpcode>
Values Unary(Op& op) {
  return {op.Of(kOpcode, FloatOperand(op))};
}

template <compose::Activation* kActivation>
Values Composed(Op& op) {
  return {kActivation(op.g, FloatOperand(op))};
}

// Of any number of operands.
template <Opcode kOnFloats, IntegerKind kOnIntegers>
Values Folded(Op& op) {
  const bool floats = IsFloating(op.In(0)->dtype);
  Value result = floats ? FloatOperand(op) : op.In(0);
  for (size_t i = 1; i < op.node.inputs.size(); ++i)
    result = floats ? op.Of(kOnFloats, result, op.Floats(i)) : op.Of(kOnIntegers, result, op.In(i));
  return {result};
}

template <IntegerKind kKind>
Values OnIntegers(Op& op) {
  return {op.Of(kKind, op.In(0), op.In(1))};
}

Values Mean(Op& op) {
  const Value sum = Folded<kAdd, IntegerKind::kAdd>(op)[0];
  return {op.Of(kDiv, sum, static_cast<float>(op.node.inputs.size()))};
}

Value Negated(Op& op, Value integers) { return op.Of(IntegerKind::kMul, integers, -1); }

Value Magnitudes(Op& op, Value integers) {
  if (integers->dtype == DType::kUInt8) return integers;
  return op.Of(IntegerKind::kMaximum, integers, Negated(op, integers));
}

Values Neg(Op& op) {
  return IsFloating(op.In(0)->dtype) ? Unary<kNeg>(op) : Values{Negated(op, op.In(0))};
}

Values Abs(Op& op) {
  return IsFloating(op.In(0)->dtype) ? Unary<kAbs>(op) : Values{Magnitudes(op, op.In(0))};
}

bool AreSizes(Op& op, Value integers) {
  const auto is_size = [&](const Dim& each) { return op.lowering.IsNotNegative(each); };
  return integers->elements && std::ranges::all_of(*integers->elements, is_size);
}

// ONNX rounds a quotient towards zero, and the engine rounds it down.
Value TruncatedQuotient(Op& op, Value a, Value b) {
  using enum IntegerKind;
  const Value floor = op.Of(kFloorDiv, a, b);
  if (AreSizes(op, a) && AreSizes(op, b)) return floor;
  const Value is_inexact = op.Of(kNotEqual, op.Of(kFloorMod, a, b), 0);
  const Value was_lowered = op.Of(kLogicalAnd, is_inexact, op.Of(kLess, floor, 0));
  return op.Of(kAdd, floor, op.g.Cast(was_lowered, a->dtype));
}

Values Div(Op& op) {
  if (!IsFloating(op.In(0)->dtype)) return {TruncatedQuotient(op, op.In(0), op.In(1))};
  return {op.Of(kDiv, FloatOperand(op), op.Floats(1))};
}

Values Mod(Op& op) {
  const Value a = op.In(0), b = op.In(1);
  Need(!IsFloating(a->dtype), kUnhandledType);
  if (!op.Flag("fmod")) return {op.Of(IntegerKind::kFloorMod, a, b)};
  return {op.Of(IntegerKind::kSub, a, op.Of(IntegerKind::kMul, TruncatedQuotient(op, a, b), b))};
}

Values Pow(Op& op) {
  const Value x = FloatOperand(op), exponent = op.g.Cast(op.Numbers(1), DType::kFloat);
  const std::optional<float> constant = ir::ScalarOf(exponent);
  if (constant == 2) return {op.Of(kSquare, x)};
  if (constant == 3) return {op.Of(kMul, op.Of(kSquare, x), x)};
  return {op.Of(kPow, x, exponent)};
}

Values Clip(Op& op) {
  if (!IsFloating(op.In(0)->dtype)) {
    const Value raised = op.Has(1) ? op.Of(IntegerKind::kMaximum, op.In(0), op.In(1)) : op.In(0);
    return {op.Has(2) ? op.Of(IntegerKind::kMinimum, raised, op.In(2)) : raised};
  }
  const auto bound = [&](size_t index, float otherwise) {
    return op.Has(index) ? op.g.Reshape(op.Floats(index), {}) : op.g.Scalar(otherwise);
  };
  constexpr float kLargest = std::numeric_limits<float>::max();
  const Value x = FloatOperand(op), low = bound(1, -kLargest), high = bound(2, kLargest);
  if (ir::ScalarOf(low) == 0 && ir::ScalarOf(high) == 6) return {op.Of(kRelu6, x)};
  return {op.Of(kMin, op.Of(kMax, x, low), high)};
}

// Activations

Values LeakyRelu(Op& op) { return {op.Of(kLeakyRelu, FloatOperand(op), op.Float("alpha", 0.01F))}; }
Values PRelu(Op& op) { return {op.Of(kLeakyRelu, FloatOperand(op), op.Floats(1))}; }

Values Elu(Op& op) {
  const Value unit = op.Of(kElu, FloatOperand(op));
  const float alpha = op.Float("alpha", 1);
  return {alpha == 1 ? unit : op.Of(kLeakyRelu, unit, alpha)};
}

Values Selu(Op& op) {
  Need(op.Find<float>("alpha") && op.Find<float>("gamma"), kMalformed);
  return {op.Scaled(Elu(op)[0], op.Float("gamma", 1))};
}

Values Celu(Op& op) {
  const float alpha = op.Float("alpha", 1);
  Need(alpha > 0, Code::kAttribute, "its alpha is not positive");
  return {op.Scaled(op.Of(kElu, op.Of(kDiv, FloatOperand(op), alpha)), alpha)};
}

// Before opset 14 a hard swish is written with it, and the rules know that by its Relu6.
Values HardSigmoid(Op& op) {
  const Value x = FloatOperand(op);
  const float slope = op.Float("alpha", 0.2F), offset = op.Float("beta", 0.5F);
  if (slope == 1.0F / 6 && offset == 0.5F)
    return {op.Scaled(op.Of(kRelu6, op.Of(kAdd, x, 3.0F)), slope)};
  return {op.Of(kMin, op.Of(kRelu, op.Of(kAdd, op.Scaled(x, slope), offset)), 1.0F)};
}

Values ThresholdedRelu(Op& op) {
  const Value x = FloatOperand(op);
  return {op.Of(kSelect, op.Of(kLess, op.Float("alpha", 1), x), x, 0.0F)};
}

Value Swish(Op& op, float slope) {
  const Value x = FloatOperand(op);
  return op.Of(kMul, x, op.Of(kSigmoid, op.Scaled(x, slope)));
}

Values Gelu(Op& op) {
  const std::string_view way = op.Text("approximate", "none");
  Need(way == "none" || way == "tanh", Code::kAttribute, "we lack its approximation");
  return {(way == "tanh" ? compose::GeluByTanh : compose::Gelu)(op.g, FloatOperand(op))};
}

template <compose::Activation* kActivation>
Values AfterBias(Op& op) {
  return {kActivation(op.g, op.PlusInput(FloatOperand(op), 1))};
}

// Truth values
//
// torch.onnx.export writes each expand(sizes) as Expand(Where(Equal(sizes, -1), 1, sizes)). The
// types do not follow truth values, so Equal and Where are folded here where sizes decide them.

std::optional<std::string> KnownEqualities(Op& op, Value a, Value b) {
  if (!a->elements || !b->elements || a->rank() != 1 || b->rank() > 1) return std::nullopt;
  const std::vector<Dim>&left = *a->elements, &right = *b->elements;
  if (right.size() != 1 && right.size() != left.size()) return std::nullopt;
  std::string truths;
  for (size_t i = 0; i < left.size(); ++i) {
    const Dim excess = op.symbols().Subtract(left[i], right[i % right.size()]);
    if (!excess.is_constant() && !op.symbols().IsSize(op.symbols().Add(excess, -1)))
      return std::nullopt;
    truths.push_back(excess == 0 ? 1 : 0);
  }
  return truths;
}

template <IntegerKind kOnIntegers, Opcode kOnFloats, bool kSwaps = false>
Values Compare(Op& op) {
  const Value a = Exact(op, 0), b = Exact(op, 1);
  if (a->dtype == DType::kFloat)
    return {op.g.Cast(op.Of(kOnFloats, kSwaps ? b : a, kSwaps ? a : b), DType::kBool)};
  return {op.Of(kOnIntegers, a, b)};
}

Values Equal(Op& op) {
  const std::optional<std::string> truths = KnownEqualities(op, op.In(0), op.In(1));
  if (!truths) return Compare<IntegerKind::kEqual, kEqual>(op);
  return {op.g.Constant({DType::kBool, {std::ssize(*truths)}, *truths})};
}

Values Where(Op& op) {
  const Value condition = op.In(0), a = op.Numbers(1), b = op.Numbers(2);
  const auto* truths = ir::As<schema::Constant>(condition);
  const auto is_known = [&](Value x) {
    return x->elements && SameShape(x, condition) && std::ranges::all_of(*x->elements, &Dim::known);
  };
  if (!truths || condition->rank() != 1 || !is_known(a) || !is_known(b))
    return {op.Choose(condition, a, b)};
  std::vector<Dim> chosen;
  for (const char truth : truths->bytes)
    chosen.push_back((truth ? a : b)->elements->at(chosen.size()));
  return {op.g.Integers(chosen, a->dtype)};
}

Values Not(Op& op) { return {op.g.Apply(IntegerKind::kLogicalNot, {op.In(0)})}; }

Values IsNaN(Op& op) {
  const Value x = op.Floats(0);
  return {op.g.Cast(op.Of(kSub, 1.0F, op.Of(kEqual, x, x)), DType::kBool)};
}

Values IsInf(Op& op) {
  Need(op.Flag("detect_negative", true) && op.Flag("detect_positive", true), Code::kAttribute,
       "it detects only one infinity");
  Need(IsFloating(op.In(0)->dtype), kUnhandledType);
  return {op.g.Cast(op.Of(kEqual, op.Of(kAbs, Exact(op, 0)), INFINITY), DType::kBool)};
}

// Casts

Values Cast(Op& op) {
  op.Ignore({"to", "saturate", "round_mode"});  // The last two are for 8-bit floats.
  if (op.Has(1)) op.In(1);                      // CastLike's, which only has the type.
  const DType dtype = op.TypeOfOutput();
  if (IsFloating(dtype) && op.Sums(0)) return {op.Sums(0)};
  if (op.In(0)->dtype == dtype) return {op.In(0)};
  const Value x = Exact(op, 0);
  if (IsNarrowFloat(dtype) && !ir::IsFixed(x)) {  // The model asks for this rounding.
    const Opcode round = dtype == DType::kHalf ? kRoundToFloat16 : kRoundToBFloat16;
    return {op.Of(round, op.g.Cast(x, DType::kFloat))};
  }
  // From floats to bytes, the engine would saturate.
  const bool wraps = x->dtype == DType::kFloat && IsByte(dtype);
  return {op.g.Cast(wraps ? op.g.Cast(x, DType::kInt32) : x, dtype)};
}

Values Dropout(Op& op) {
  op.Ignore({"ratio", "seed"});
  if (op.Has(1)) op.In(1);
  Need(!op.Has(2) || ir::ScalarOf(op.In(2)) == 0, Code::kTraining, "it may be training");
  return {op.In(0)};
}

template <Opcode kOpcode>
Values OfExact(Op& op) {
  FloatOperand(op);
  return {op.Of(kOpcode, Exact(op, 0))};
}

constexpr TableRow kElementwiseOps[] = {
    {"Abs", Abs},
    {"Add", Folded<kAdd, IntegerKind::kAdd>},
    {"And", OnIntegers<IntegerKind::kLogicalAnd>},
    {"BitwiseAnd", OnIntegers<IntegerKind::kBitwiseAnd>},
    {"BitwiseOr", OnIntegers<IntegerKind::kBitwiseOr>},
    {"BitwiseXor", OnIntegers<IntegerKind::kBitwiseXor>},
    {"Cast", Cast},
    {"CastLike", Cast},
    {"Ceil", Composed<compose::Ceil>},
    {"Celu", Celu},
    {"Clip", Clip},
    {"Cos", OfExact<kCos>},
    {"Div", Div},
    {"Dropout", Dropout},
    {"Elu", Elu},
    {"Equal", Equal},
    {"Erf", Unary<kErf>},
    {"Exp", Unary<kExp>},
    {"Floor", OfExact<kFloor>},
    {"Gelu", Gelu},
    {"Greater", Compare<IntegerKind::kGreater, kLess, true>},
    {"GreaterOrEqual", Compare<IntegerKind::kGreaterEqual, kLessEqual, true>},
    {"HardSigmoid", HardSigmoid},
    {"HardSwish", Composed<compose::HardSwish>},
    {"IsInf", IsInf},
    {"IsNaN", IsNaN},
    {"LeakyRelu", LeakyRelu},
    {"Less", Compare<IntegerKind::kLess, kLess>},
    {"LessOrEqual", Compare<IntegerKind::kLessEqual, kLessEqual>},
    {"Log", Unary<kLog>},
    {"Max", Folded<kMax, IntegerKind::kMaximum>},
    {"Mean", Mean},
    {"Min", Folded<kMin, IntegerKind::kMinimum>},
    {"Mish", Composed<compose::Mish>},
    {"Mod", Mod},
    {"Mul", Folded<kMul, IntegerKind::kMul>},
    {"Neg", Neg},
    {"Not", Not},
    {"Or", OnIntegers<IntegerKind::kLogicalOr>},
    {"PRelu", PRelu},
    {"Pow", Pow},
    {"Reciprocal", Composed<compose::Reciprocal>},
    {"Relu", Unary<kRelu>},
    {"Round", OfExact<kRound>},
    {"Selu", Selu},
    {"Sigmoid", Unary<kSigmoid>},
    {"Sign", Composed<compose::Sign>},
    {"Sin", OfExact<kSin>},
    {"Softplus", Unary<kSoftplus>},
    {"Softsign", Composed<compose::Softsign>},
    {"Sqrt", Unary<kSqrt>},
    {"Sub", Folded<kSub, IntegerKind::kSub>},
    {"Sum", Folded<kAdd, IntegerKind::kAdd>},
    {"Swish", [](Op& op) { return Values{Swish(op, op.Float("alpha", 1))}; }},
    {"Tan", Composed<compose::Tan>},
    {"Tanh", Unary<kTanh>},
    {"ThresholdedRelu", ThresholdedRelu},
    {"Where", Where},
    {"Xor", OnIntegers<IntegerKind::kNotEqual>},
    {"com.microsoft.BiasGelu", AfterBias<compose::Gelu>},
    {"com.microsoft.FastGelu", AfterBias<compose::GeluByTanh>},
    {"com.microsoft.Gelu", Composed<compose::Gelu>},
    {"com.microsoft.QuickGelu",
     [](Op& op) { return Values{Swish(op, op.Float("alpha", 1.702F))}; }},
};

}  // namespace

Table ElementwiseOps() { return kElementwiseOps; }

}  // namespace zentf::onnx
