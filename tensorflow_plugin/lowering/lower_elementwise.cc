// Elementwise ops. Those on floats become formulas of one instruction, and the rest Integer steps.
#include <cmath>
#include <limits>

#include "engine/compose/activations.h"
#include "engine/compose/layers.h"
#include "engine/compose/rounding.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;
using enum Opcode;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A function of one argument, under the name of its op or its entry in `fused_ops`.
Value Activate(Builder& builder, std::string_view name, Value x, float alpha) {
  static constexpr std::pair<std::string_view, Opcode> kPrimitives[] = {
      {"Neg", kNeg},     {"Abs", kAbs},           {"Square", kSquare},   {"Sqrt", kSqrt},
      {"Rsqrt", kRsqrt}, {"Exp", kExp},           {"Tanh", kTanh},       {"Sigmoid", kSigmoid},
      {"Erf", kErf},     {"Softplus", kSoftplus}, {"Erfc", kErfc},       {"Relu", kRelu},
      {"Relu6", kRelu6}, {"Elu", kElu},           {"_MklSwish", kSwish}, {"Log", kLog},
      {"Sin", kSin},     {"Cos", kCos},           {"Floor", kFloor},     {"Round", kRound},
      {"Rint", kRound},  {"Expm1", kExpm1},       {"Log1p", kLog1p}};
  static constexpr std::pair<std::string_view, compose::Activation*> kComposites[] = {
      {"Ceil", compose::Ceil},
      {"Tan", compose::Tan},
      {"Sign", compose::Sign},
      {"Reciprocal", compose::Reciprocal},
      {"Inv", compose::Reciprocal},
      {"Selu", compose::Selu},
      {"Softsign", compose::Softsign},
      {"_MklFusedMish", compose::Mish},
      {"_FusedHardSwish", compose::HardSwish},
      {"GeluExact", compose::Gelu},
      {"GeluApproximate", compose::GeluByTanh}};
  for (const auto& [known, opcode] : kPrimitives) {
    if (name == known) return builder.Apply(opcode, {x});
  }
  for (const auto& [known, activation] : kComposites) {
    if (name == known) return activation(builder, x);
  }
  if (name == "LeakyRelu") return builder.Apply(kLeakyRelu, {x, builder.Scalar(alpha)});
  throw Refusal(Code::kAttribute, StrCat("we do not know its fused op ", name));
}

// Comparisons of floats give 0 and 1, which later formulas read without the detour through bool.
Value FromTruth(Builder& builder, Value truth) { return builder.Cast(truth, DType::kBool); }

Value ToTruth(Value flag) {
  const bool from_truth = flag->dtype == DType::kBool && As<schema::Cast>(flag) &&
                          flag.node->inputs[0]->dtype == DType::kFloat;
  return from_truth ? flag.node->inputs[0] : flag;
}

Value Not(Builder& builder, Value truth) { return builder.Apply(kSub, {builder.Scalar(1), truth}); }

// The last bit of an unrounded value could change the result of these by a whole.
void NeedExactInput(const Call& call, std::string_view op) {
  constexpr std::string_view kSteps[] = {"Floor", "Ceil", "Round", "Rint", "Sign"};
  Need(call.inputs[0]->dtype == DType::kFloat || std::ranges::count(kSteps, op) == 0,
       Code::kRounding, "it rounds rounded values");
}

// What is too small for float16 is zero in stock.
Value IsZero(Builder& builder, Value wide, DType dtype) {
  if (dtype == DType::kHalf) wide = builder.Apply(kRoundToFloat16, {wide});
  return builder.Apply(kEqual, {wide, builder.Scalar(0)});
}

Values Unary(Call& call) {
  if (const Value x = call.inputs[0]; call.node.Is({"Neg", "Abs"}) && IsIntegral(x->dtype)) {
    const Value negated =
        call.builder.Apply(IntegerKind::kSub, {call.builder.Integer(0, x->dtype), x});
    return {call.node.op == "Neg" ? negated
                                  : call.builder.Apply(IntegerKind::kMaximum, {x, negated})};
  }
  if (const Value x = call.inputs[0]; call.node.op == "Sign" && IsIntegral(x->dtype)) {
    Builder& builder = call.builder;
    const Value capped = builder.Apply(IntegerKind::kMinimum, {x, builder.Integer(1, x->dtype)});
    return {builder.Apply(IntegerKind::kMaximum, {capped, builder.Integer(-1, x->dtype)})};
  }
  NeedExactInput(call, call.node.op);
  return {Activate(call.builder, call.node.op, call.Float(0), call.node.Float("alpha", 0.2F))};
}

Values Classify(Call& call) {
  Need(call.inputs[0]->dtype == DType::kFloat, Code::kRounding, "it compares rounded values");
  Builder& builder = call.builder;
  const Value x = call.inputs[0];
  if (call.node.op == "IsNan")
    return {FromTruth(builder, Not(builder, builder.Apply(kEqual, {x, x})))};
  const Values operands = {builder.Apply(kAbs, {x}), builder.Scalar(kInfinity)};
  return {FromTruth(builder, builder.Apply(call.node.op == "IsInf" ? kEqual : kLess, operands))};
}

Values Composition(Call& call) {
  Value value = call.Float(0);
  for (const std::string_view name : call.node.Strings("op_names")) {
    NeedExactInput(call, name);
    value = Activate(call.builder, name, value, 0);
  }
  return {value};
}

template <Opcode kOpcode>
Values OnFloats(Call& call) {
  return {call.builder.Apply(kOpcode, {call.Float(0), call.Float(1)})};
}

template <IntegerKind kKind>
Values OnIntegers(Call& call) {
  Need(!IsFloating(call.inputs.back()->dtype), Code::kType, "we run it only on integers");
  return {call.builder.Apply(kKind, call.inputs)};
}

template <Opcode kOpcode, IntegerKind kKind>
Values OnEither(Call& call) {
  return IsFloating(call.inputs[0]->dtype) ? OnFloats<kOpcode>(call) : OnIntegers<kKind>(call);
}

bool MustFit(Value a, Value b) {
  if (!a->shape || !b->shape) return a->rank() == 0 || b->rank() == 0;
  for (int back = 1; back <= std::min(a->rank(), b->rank()); ++back) {
    if (a->dim(-back) != 1 && b->dim(-back) != 1 && !Same(a->dim(-back), b->dim(-back)))
      return false;
  }
  return true;
}

template <IntegerKind kKind>
Values Compare(Call& call) {
  // Python's == asks for a scalar answer where the shapes do not fit.
  Need(call.node.Bool("incompatible_shape_error", true) || MustFit(call.inputs[0], call.inputs[1]),
       Code::kAttribute, "its incompatible_shape_error is false");
  if (!IsFloating(call.inputs[0]->dtype)) return OnIntegers<kKind>(call);
  Need(call.inputs[0]->dtype == DType::kFloat, Code::kRounding, "it compares rounded values");
  const bool swapped = kKind == IntegerKind::kGreater || kKind == IntegerKind::kGreaterEqual;
  const Opcode opcode = kKind == IntegerKind::kEqual || kKind == IntegerKind::kNotEqual ? kEqual
                        : kKind == IntegerKind::kLess || kKind == IntegerKind::kGreater
                            ? kLess
                            : kLessEqual;
  Builder& builder = call.builder;
  const Value truth = builder.Apply(opcode, {call.Float(swapped), call.Float(!swapped)});
  return {FromTruth(builder, kKind == IntegerKind::kNotEqual ? Not(builder, truth) : truth)};
}

template <IntegerKind kKind>
Values Logic(Call& call) {
  Values truths;
  for (const Value flag : call.inputs) {
    if (ToTruth(flag) == flag) return OnIntegers<kKind>(call);
    truths.push_back(ToTruth(flag));
  }
  Builder& builder = call.builder;
  if (kKind == IntegerKind::kLogicalNot) return {FromTruth(builder, Not(builder, truths[0]))};
  return {
      FromTruth(builder, builder.Apply(kKind == IntegerKind::kLogicalAnd ? kMin : kMax, truths))};
}

Values Select(Call& call) {
  const Values& in = call.inputs;
  if (!IsFloating(in[1]->dtype)) return OnIntegers<IntegerKind::kSelect>(call);
  return {call.builder.Apply(kSelect, {ToTruth(in[0]), call.Float(1), call.Float(2)})};
}

// The older op does not broadcast, but for a condition that is a scalar or has one flag for a row.
Values SelectAmongEqual(Call& call) {
  const Values& in = call.inputs;
  if (SameShape(in[1], in[2]) && SameShape(in[0], in[1])) return Select(call);
  Need(IsFloating(in[1]->dtype) && in[1]->shape &&
           (in[0]->rank() == 0 || in[0]->rank() == in[1]->rank()),
       Code::kUnknownShape, "its shapes are not known to be equal");
  Value truth = ToTruth(in[0]);
  if (truth->rank() == 0 && SameShape(in[1], in[2])) return Select(call);
  if (truth->rank() == 0) truth = call.builder.BroadcastTo(truth, *in[1]->shape);
  return {call.builder.Apply(kSelectSame, {truth, call.Float(1), call.Float(2)})};
}

Values AddN(Call& call) {
  Value sum = call.Float(0);
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    sum = call.builder.Apply(kAddSame, {sum, call.Float(i)});
  }
  return {sum};
}

Values BiasAdd(Call& call) {
  const DataFormat format(call, call.inputs[0]->rank());
  // Grappler may swap the bias for a constant of one element that is added after it. Only its next
  // round, which cannot see into our op, would swap them back.
  const bool swapped = As<schema::Constant>(call.inputs[1]) && call.inputs[1]->shape == Shape{1};
  return {format.Leave(
      call.builder.Apply(swapped ? kAdd : kBiasAdd, {format.Enter(call.Float(0)), call.Float(1)}))};
}

Values Pow(Call& call) {
  const Value x = call.Float(0);
  const std::optional<float> exponent = ScalarOf(call.inputs[1]);
  if (exponent != 2 && exponent != 3) return OnFloats<kPow>(call);
  const Value square = call.builder.Apply(kSquare, {x});
  return {exponent == 2 ? square : call.builder.Apply(kMul, {square, x})};
}

// Zero wherever the second operand is.
template <Opcode kOpcode>
Values NoNan(Call& call) {
  Builder& builder = call.builder;
  const Value zero = builder.Scalar(0);
  const Value by_zero = IsZero(builder, call.Float(1), call.inputs[1]->dtype);
  return {builder.Apply(kSelect, {by_zero, zero, OnFloats<kOpcode>(call)[0]})};
}

Values FloorDiv(Call& call) {
  if (call.inputs[0]->dtype != DType::kFloat) return OnIntegers<IntegerKind::kFloorDiv>(call);
  return {call.builder.Apply(kFloor, OnFloats<kDiv>(call))};
}

// Positions are often counted in floats, up to a size that was cast.
Values Count(Call& call) {
  if (call.inputs[0]->dtype != DType::kFloat) return OnIntegers<IntegerKind::kRange>(call);
  Builder& builder = call.builder;
  Values bounds;
  for (const Value bound : call.inputs) {
    const Values* cast = Match(bound, kCopy);
    const float number = ScalarOf(bound).value_or(0.5F);
    Need(cast ? (*cast)[0]->elements.has_value()
              : std::abs(number) < 1 << 24 && std::trunc(number) == number,
         Code::kType, "it does not count in whole numbers");
    bounds.push_back(cast ? builder.Cast((*cast)[0], DType::kInt64)
                          : builder.Integer(static_cast<int64_t>(number)));
  }
  return {builder.Apply(kCopy, {builder.Apply(IntegerKind::kRange, bounds)})};
}

Values Clip(Call& call) {
  Need(call.inputs[1]->rank() == 0 && call.inputs[2]->rank() == 0, Code::kUnknownShape,
       "its bounds are not scalars");
  // A bound that is NaN has no effect, whereas Minimum and Maximum would give NaN.
  Builder& builder = call.builder;
  const auto or_else = [&](Value bound, float none) {
    if (const std::optional<float> known = ScalarOf(bound))
      return std::isnan(*known) ? builder.Scalar(none) : bound;
    return builder.Apply(kSelect,
                         {builder.Apply(kEqual, {bound, bound}), bound, builder.Scalar(none)});
  };
  const Value capped = builder.Apply(kMin, {call.Float(0), or_else(call.Float(2), kInfinity)});
  return {builder.Apply(kMax, {capped, or_else(call.Float(1), -kInfinity)})};
}

// If `x` was cast from floats to int32, the same values without leaving floats. Otherwise null.
Value InFloats(Builder& builder, Value x) {
  const Values& inputs = x.node->inputs;
  if (x->dtype != DType::kInt32) return {};
  if (As<schema::Cast>(x))
    return inputs[0]->dtype == DType::kFloat ? builder.Apply(kTruncate, inputs) : Value();
  const Value flat = Is(*x.node, LayoutKind::kReshape) ? InFloats(builder, inputs[0]) : Value();
  return flat ? builder.Apply(LayoutKind::kReshape, {flat, inputs[1]}) : Value();
}

Values Cast(Call& call) {
  Builder& builder = call.builder;
  const Value x = call.inputs[0];
  const DType to = call.node.Type("DstT");
  Need(IsPlain(to), kUnhandledType);
  Need(!call.node.Bool("Truncate"), Code::kAttribute, "its Truncate is true");
  const bool to_integers = IsIntegral(to) || IsByte(to);
  Need(!IsNarrowFloat(x->dtype) || !to_integers, Code::kRounding,
       "it casts rounded values to integers");
  if (x->dtype == to || to_integers || (!IsFloating(x->dtype) && to == DType::kBool)) {
    return {builder.Cast(x, to)};
  }
  Value wide = IsFloating(x->dtype) ? compose::WidenRounded(builder, x) : ToTruth(x);
  if (const Value truncated = InFloats(builder, x)) wide = truncated;
  if (wide->dtype != DType::kFloat) wide = builder.Apply(kCopy, {wide});
  if (to == DType::kBool) {
    return {FromTruth(builder, Not(builder, IsZero(builder, wide, DType::kFloat)))};
  }
  return {compose::Narrow(builder, wide, to)};
}

Values Bitcast(Call& call) {
  const DType from = call.inputs[0]->dtype;
  const DType to = call.node.Type("type");
  Need(SizeOf(from) == 4 && SizeOf(to) == 4, Code::kType, "its types are not float32 and int32");
  return {call.builder.Add(schema::Bitcast{to}, call.inputs)};
}

Values Invert(Call& call) {
  Need(IsIntegral(call.inputs[0]->dtype), Code::kType, "we run it only on integers");
  const Value ones = call.builder.Integer(-1, call.inputs[0]->dtype);
  return {call.builder.Apply(IntegerKind::kBitwiseXor, {call.inputs[0], ones})};
}

constexpr StockOp kElementwiseOps[] = {
    {"Abs", 1, Unary},
    {"Ceil", 1, Unary},
    {"Cos", 1, Unary},
    {"Elu", 1, Unary},
    {"Erf", 1, Unary},
    {"Erfc", 1, Unary},
    {"Exp", 1, Unary},
    {"Expm1", 1, Unary},
    {"Floor", 1, Unary},
    {"Inv", 1, Unary},
    {"LeakyRelu", 1, Unary},
    {"Log", 1, Unary},
    {"Log1p", 1, Unary},
    {"Neg", 1, Unary},
    {"Reciprocal", 1, Unary},
    {"Relu", 1, Unary},
    {"Relu6", 1, Unary},
    {"Rint", 1, Unary},
    {"Round", 1, Unary},
    {"Rsqrt", 1, Unary},
    {"Selu", 1, Unary},
    {"Sigmoid", 1, Unary},
    {"Sign", 1, Unary},
    {"Sin", 1, Unary},
    {"Softplus", 1, Unary},
    {"Softsign", 1, Unary},
    {"Sqrt", 1, Unary},
    {"Square", 1, Unary},
    {"Tan", 1, Unary},
    {"Tanh", 1, Unary},
    {"_MklFusedMish", 1, Unary},
    {"_MklSwish", 1, Unary},
    {"IsFinite", 1, Classify},
    {"IsInf", 1, Classify},
    {"IsNan", 1, Classify},
    {"_UnaryOpsComposition", 1, Composition},
    {"Add", 2, OnEither<kAdd, IntegerKind::kAdd>},
    {"AddV2", 2, OnEither<kAdd, IntegerKind::kAdd>},
    {"Sub", 2, OnEither<kSub, IntegerKind::kSub>},
    {"Mul", 2, OnEither<kMul, IntegerKind::kMul>},
    {"Maximum", 2, OnEither<kMax, IntegerKind::kMaximum>},
    {"Minimum", 2, OnEither<kMin, IntegerKind::kMinimum>},
    {"Div", 2, OnFloats<kDiv>},
    {"RealDiv", 2, OnFloats<kDiv>},
    {"SquaredDifference", 2, OnFloats<kSquaredDifference>},
    {"FloorDiv", 2, FloorDiv},
    {"FloorMod", 2, OnIntegers<IntegerKind::kFloorMod>},
    {"BitwiseAnd", 2, OnIntegers<IntegerKind::kBitwiseAnd>},
    {"BitwiseOr", 2, OnIntegers<IntegerKind::kBitwiseOr>},
    {"BitwiseXor", 2, OnIntegers<IntegerKind::kBitwiseXor>},
    {"LeftShift", 2, OnIntegers<IntegerKind::kLeftShift>},
    {"RightShift", 2, OnIntegers<IntegerKind::kRightShift>},
    {"Invert", 1, Invert},
    {"Range", 3, Count},
    {"Less", 2, Compare<IntegerKind::kLess>},
    {"LessEqual", 2, Compare<IntegerKind::kLessEqual>},
    {"Greater", 2, Compare<IntegerKind::kGreater>},
    {"GreaterEqual", 2, Compare<IntegerKind::kGreaterEqual>},
    {"Equal", 2, Compare<IntegerKind::kEqual>},
    {"NotEqual", 2, Compare<IntegerKind::kNotEqual>},
    {"LogicalAnd", 2, Logic<IntegerKind::kLogicalAnd>},
    {"LogicalOr", 2, Logic<IntegerKind::kLogicalOr>},
    {"LogicalNot", 1, Logic<IntegerKind::kLogicalNot>},
    {"Select", 3, SelectAmongEqual},
    {"SelectV2", 3, Select},
    {"AddN", kAnyNumber, AddN},
    {"BiasAdd", 2, BiasAdd},
    {"Pow", 2, Pow},
    {"DivNoNan", 2, NoNan<kDiv>},
    {"MulNoNan", 2, NoNan<kMul>},
    {"ClipByValue", 3, Clip},
    {"Cast", 1, Cast},
    {"Bitcast", 1, Bitcast},
};

}  // namespace

std::span<const StockOp> ElementwiseOps() { return kElementwiseOps; }

Value ApplyBatchNorm(Call& call, Value value, size_t first) {
  return compose::BatchNorm(call.builder, value,
                            {call.Float(first), call.Float(first + 1), call.Float(first + 2),
                             call.Float(first + 3), call.node.Float("epsilon", 1e-4F)});
}

Value ApplyFusedOps(Call& call, Value value) {
  size_t next = 2;
  for (const std::string_view name : call.node.Strings("fused_ops")) {
    if (name == "FusedBatchNorm") {
      value = ApplyBatchNorm(call, value, next);
      next += 4;
    } else if (name == "BiasAdd" || name == "Add" || name == "Mul") {
      Value operand = call.Float(next++);
      Need(operand->rank() == 1 || call.node.String("data_format").substr(0, 2) != "NC",
           Code::kAttribute, "its channels are first, and it has a fused addition");
      if (name == "BiasAdd" && !operand->shape)
        operand = call.builder.Apply(LayoutKind::kReshape, {operand, call.builder.Integers({-1})});
      // With oneDNN, any Add of a bias's size counts as BiasAdd. Grappler may also have swapped the
      // bias for a constant of one element that was added after it.
      const bool bias = name == "BiasAdd" && operand->rank() == 1 && operand->dim(0) != 1;
      value = call.builder.Apply(bias ? kBiasAdd : name == "Mul" ? kMul : kAdd, {value, operand});
    } else {
      value = Activate(call.builder, name, value, call.node.Float("leakyrelu_alpha", 0.2F));
    }
  }
  Need(next == call.inputs.size(), Code::kMalformed, "its inputs do not fit its fused ops");
  return value;
}

}  // namespace zentf::lowering
