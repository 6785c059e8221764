#include "engine/rules/padding/bounds.h"

#include <algorithm>
#include <cmath>

#include "engine/rules/affine.h"

namespace zentf::rules {
namespace {

using namespace ir;
using enum Opcode;
using Measured = schema::Magnitude::Of;

// Covers the rounding of a long sum, or of a value to 16 bits.
constexpr double kSlack = 1.01;

// How a formula's result relates to its operands.
enum class Growth : uint8_t {
  kUnbounded,
  kNone,       // It is no larger than the largest.
  kSaturates,  // It is at most 2.
  kRounds,
  kSum,
  kProduct,
  kQuotient,
  kAlmostNone,  // It is at most 1 larger.
};

Growth GrowthOf(Opcode opcode) {
  switch (opcode) {
    case kCopy:
    case kNeg:
    case kAbs:
    case kRelu:
    case kRelu6:
    case kElu:
    case kSwish:
    case kMax:
    case kMin:
    case kSelect:
      return Growth::kNone;
    case kTanh:
    case kSigmoid:
    case kErf:
    case kErfc:
    case kSin:
    case kCos:
    case kLess:
    case kLessEqual:
    case kEqual:
      return Growth::kSaturates;
    case kRoundToBFloat16:
    case kRoundToFloat16:
      return Growth::kRounds;
    case kAdd:
    case kBiasAdd:
    case kSub:
      return Growth::kSum;
    case kMul:
    case kSquare:
      return Growth::kProduct;
    case kDiv:
      return Growth::kQuotient;
    case kSoftplus:
    case kFloor:
    case kRound:
      return Growth::kAlmostNone;
    default:
      return Growth::kUnbounded;
  }
}

double Root(const Dim& count) { return std::sqrt(static_cast<double>(count.offset)); }

}  // namespace

bool CanBoundFormula(const Node& node) {
  if (Is(node, kLeakyRelu)) return std::abs(ScalarOf(node.inputs[1]).value_or(2)) <= 1;
  const Growth growth = GrowthOf(*OpcodeOf(node));
  return growth != Growth::kUnbounded && (growth != Growth::kQuotient || IsFixed(node.inputs[1]));
}

void Bounds::Follow(Node& node) {
  Bound bound = OfNode(node);
  bound.peak = peak_;
  for (const Value output : OutputsOf(node.output())) bounds_[output] = bound;
}

Value Bounds::Of(Value value) {
  Bound& bound = bounds_[value];
  if (!bound.elements) bound.elements = Measure(value, Measured::kElements);
  return bound.elements;
}

Value Bounds::PeakOf(const Values& values) {
  Value largest = builder_.Scalar(0);
  for (const Value value : values) {
    largest = Larger(largest, Of(value));
    if (const Value before = bounds_[value].peak) largest = Larger(largest, before);
  }
  return largest;
}

Value Bounds::Measure(Value value, Measured of) {
  const std::optional<float> scalar = ScalarOf(value);
  return scalar ? builder_.Scalar(std::abs(*scalar)) : builder_.Add(schema::Magnitude{of}, {value});
}

// Along the last axis, once that has been broadcast to so many features.
Value Bounds::LengthOf(Value value, const Dim& features) {
  const Value elements = Of(value);
  if (value->rank() < 1 || value->dim(-1) != features) return Times(elements, Root(features));
  Bound& bound = bounds_[value];
  const bool is_followed = static_cast<bool>(bound.peak);
  if (!bound.length)
    bound.length = is_followed ? Times(elements, Root(features)) : Measure(value, Measured::kRows);
  return bound.length;
}

// A model's own codes are not turned into floats only to be measured.
Value Bounds::LongestColumnOf(Value weights, bool transposed, const Dim& depth) {
  const std::optional<Affine> affine = MatchAffine(builder_, weights);
  if (!affine) return Measure(weights, transposed ? Measured::kRows : Measured::kColumns);
  Value element = builder_.Scalar(UINT8_MAX);
  if (affine->zeros) element = Plus(element, Of(affine->zeros));
  if (const Value scales = affine->scales) {
    element = Times(
        element, Of(affine->divides ? builder_.Apply(kDiv, {builder_.Scalar(1), scales}) : scales));
  }
  return Times(element, Root(depth));
}

Bounds::Bound Bounds::Saturating(Value input, float most) {
  peak_ = Larger(peak_, Of(input));
  return {builder_.Scalar(most)};
}

Bounds::Bound Bounds::OfFormula(Node& node) {
  const Opcode opcode = *OpcodeOf(node);
  const Value a = node.inputs[0], b = node.inputs.back();
  const Dim features = node.outputs[0].dim(-1);
  const auto has_length = [&](Value input) {
    return !IsFixed(input) && bounds_[input].length && input->dim(-1) == features;
  };
  switch (opcode == kLeakyRelu ? Growth::kNone : GrowthOf(opcode)) {
    case Growth::kSaturates:
      if (a != b) peak_ = Larger(peak_, Of(b));
      return Saturating(a, 2);
    case Growth::kRounds:
      return {builder_.Apply(opcode, {Times(Of(a), kSlack)}),
              has_length(a) ? Times(LengthOf(a, features), kSlack) : Value()};
    case Growth::kAlmostNone:
      return {Plus(Of(a), builder_.Scalar(1))};
    case Growth::kQuotient:
      return {Times(Of(a), Of(builder_.Apply(kDiv, {builder_.Scalar(1), b})))};
    case Growth::kSum:
      return {Plus(Of(a), Of(b)), has_length(a) || has_length(b)
                                      ? Plus(LengthOf(a, features), LengthOf(b, features))
                                      : Value()};
    case Growth::kProduct:
      return {Times(Of(a), Of(b)), has_length(a)   ? Times(LengthOf(a, features), Of(b))
                                   : has_length(b) ? Times(LengthOf(b, features), Of(a))
                                                   : Value()};
    default:
      break;
  }
  Bound bound = {Of(a), a == b && has_length(a) ? LengthOf(a, features) : Value()};
  for (const Value other : std::span(node.inputs).subspan(1))
    bound.elements = Larger(bound.elements, Of(other));
  return bound;
}

Bounds::Bound Bounds::OfNode(Node& node) {
  if (OpcodeOf(node)) return OfFormula(node);
  const Values& inputs = node.inputs;
  const Value result = node.output();
  if (const auto* norm = As<schema::Norm>(node)) {
    const Dim count = builder_.symbols().Product(std::span(*result->shape).last(norm->axes));
    const Bound bound = Saturating(inputs[0], static_cast<float>(kSlack * Root(count)));
    return {bound.elements, bound.elements};
  }
  if (const auto* matmul = As<schema::MatMul>(node)) {
    const Dim depth = inputs[0]->dim(-1);
    const Value column = LongestColumnOf(inputs[1], matmul->transpose_b, depth);
    return {Times(LengthOf(inputs[0], depth), Times(column, kSlack))};
  }
  if (const auto* attention = As<schema::Attention>(node)) {
    // The result is a weighted mean of the values. FindRows checks that, given modest scores.
    const auto depth = static_cast<double>(inputs[0]->dim(attention->q_axes.back()).offset);
    peak_ = Larger(peak_, Times(Times(Of(inputs[0]), Of(inputs[1])), kSlack * depth));
    return {Times(Of(inputs[2]), kSlack)};
  }
  if (As<schema::Rotary>(node)) return {Times(Of(inputs[0]), Plus(Of(inputs[1]), Of(inputs[2])))};

  // The rest only move elements, or round them.
  Bound bound = {};
  for (const Value input : inputs) {
    if (IsFloating(input->dtype))
      bound.elements = bound.elements ? Larger(bound.elements, Of(input)) : Of(input);
  }
  const bool keeps_last_axis =
      As<schema::Cast>(node) || (IsView(builder_, node) && inputs[0]->dim(-1) == result->dim(-1));
  if (keeps_last_axis) bound.length = bounds_[inputs[0]].length;
  if (!IsNarrowFloat(result->dtype)) return bound;
  const Opcode rounding = result->dtype == DType::kHalf ? kRoundToFloat16 : kRoundToBFloat16;
  return {builder_.Apply(rounding, {Times(bound.elements, kSlack)}),
          bound.length ? Times(bound.length, kSlack) : Value()};
}

}  // namespace zentf::rules
