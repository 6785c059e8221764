// The ops with which a quantisation-aware model rounds its tensors.
#include <algorithm>

#include "engine/compose/layers.h"
#include "tensorflow_plugin/lowering/annotations.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// The last bit of an unrounded value could change its level.
Value ExactFloats(const Call& call, size_t index) {
  Need(call.inputs[index]->dtype == DType::kFloat, Code::kRounding, "it rounds rounded values");
  return call.inputs[index];
}

Value RoundToRange(Call& call, const Quantisation& how, Value x, Value low, Value high) {
  call.NeedFeature(Feature::kElementwise);
  const Value levels = call.builder.Add(schema::FindLevels{how}, {low, high});
  return call.builder.Add(schema::FakeQuant{how}, {x, levels});
}

Values FakeQuant(Call& call) {
  const StockNode& node = call.node;
  const int64_t bits = node.Int("num_bits", 8);
  Need(bits >= 2 && bits <= Quantisation::kMostBits, kMalformed);
  using enum Quantisation::Kind;
  const Quantisation how = {.kind = node.Bool(kOptionalAttr)               ? kCalibrated
                                    : node.op == "FakeQuantWithMinMaxVars" ? kNudgedDividing
                                                                           : kNudged,
                            .least = node.Bool("narrow_range") ? 1 : 0,
                            .most = (1 << bits) - 1,
                            .per_channel = node.op == "FakeQuantWithMinMaxVarsPerChannel"};
  const Value x = ExactFloats(call, 0);
  if (call.inputs.size() == 3)
    return {RoundToRange(call, how, x, ExactFloats(call, 1), ExactFloats(call, 2))};
  const float low = node.Float("min", -6), high = node.Float("max", 6);
  Need(low < high, kMalformed);
  return {RoundToRange(call, how, x, call.builder.Scalar(low), call.builder.Scalar(high))};
}

Quantisation SymmetricQuantisation(const Call& call) {
  const StockNode& node = call.node;
  const bool is_third = node.op == "QuantizeAndDequantizeV3";
  int64_t bits = node.Int("num_bits", 8);
  if (is_third) bits = call.inputs[3]->rank() == 0 ? IntegerOf(call.inputs[3]).value_or(0) : 0;
  Need(bits >= 2 && bits <= Quantisation::kMostBits, Code::kAttribute,
       "its num_bits is not a constant from 2 to 16");
  const bool is_signed = node.Bool("signed_input", true);
  const int32_t half = 1 << (bits - 1);
  return {.kind = Quantisation::Kind::kSymmetric,
          .least = !is_signed                  ? 0
                   : node.Bool("narrow_range") ? 1 - half
                                               : -half,
          .most = (is_signed ? half : 2 * half) - 1,
          .ties_to_even = node.String("round_mode", "HALF_TO_EVEN") == "HALF_TO_EVEN",
          .clamps = node.Bool("range_given", is_third),
          .per_channel = node.Int("axis", -1) != -1};
}

Values QuantizeAndDequantize(Call& call) {
  Builder& builder = call.builder;
  const Quantisation how = SymmetricQuantisation(call);
  Value x = ExactFloats(call, 0);
  Need(x->shape || (how.clamps && !how.per_channel), kUnknownRank);
  // The axis of the ranges changes places with the last.
  Axes swap = IdentityPermutation(std::max(x->rank(), 0));
  if (how.per_channel) {
    const int64_t axis = call.node.Int("axis", -1);
    Need(axis >= 0 && axis < x->rank(), kMalformed);
    std::swap(swap[axis], swap.back());
    x = builder.Transpose(x, swap);
  }
  Value low = ExactFloats(call, 1), high = ExactFloats(call, 2);
  if (!how.clamps) {
    std::vector<int64_t> others(swap.begin(), swap.end());
    if (how.per_channel) std::erase(others, x->rank() - 1);
    const auto greatest = [&](Value values) {
      return compose::Reduce(builder, schema::Reduce::Kind::kMax, values, others, false);
    };
    // One NaN must not spoil the range for all the other values. A zero changes no range.
    const Value numbers = builder.Apply(
        Opcode::kSelect, {builder.Apply(Opcode::kEqual, {x, x}), x, builder.Scalar(0)});
    low = builder.Apply(Opcode::kNeg, {greatest(builder.Apply(Opcode::kNeg, {numbers}))});
    high = greatest(numbers);
  }
  const Value rounded = RoundToRange(call, how, x, low, high);
  return {how.per_channel ? builder.Transpose(rounded, swap) : rounded};
}

constexpr StockOp kQuantisationOps[] = {
    {"FakeQuantWithMinMaxArgs", 1, FakeQuant},
    {"FakeQuantWithMinMaxVars", 3, FakeQuant},
    {"FakeQuantWithMinMaxVarsPerChannel", 3, FakeQuant},
    {"QuantizeAndDequantizeV2", 3, QuantizeAndDequantize},
    {"QuantizeAndDequantizeV3", 4, QuantizeAndDequantize},
    {"QuantizeAndDequantizeV4", 3, QuantizeAndDequantize},
};

}  // namespace

std::span<const StockOp> QuantisationOps() { return kQuantisationOps; }

}  // namespace zentf::lowering
