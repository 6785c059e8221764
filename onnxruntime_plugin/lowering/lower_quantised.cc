// Quantised files, in all three of their spellings.
//
// - QDQ has float ops between pairs of QuantizeLinear and DequantizeLinear. Such a pair becomes one
//   FakeQuant, and the rules turn the layers between those into integer layers.
// - The QLinear ops stand for the same three nodes, and are lowered as those.
// - Dynamic quantisation finds a tensor's range in each call, and multiplies by MatMulInteger.
//
// Each tensor of codes is also known as its *steps*: code - zero point, in floats. A reader that
// takes those leaves the bytes unread, so they are never made.
#include <algorithm>

#include "onnxruntime_plugin/lowering/layers.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

Quantisation LevelsOfType(DType dtype, bool per_channel = false) {
  const int32_t least = dtype == DType::kInt8 ? -128 : 0;
  return {Quantisation::Kind::kAffine, least, least + 255, true, true, per_channel};
}

// A scale or a zero point as floats that broadcast to `x`: one for all, or one for each index of an
// axis.
Value AlongAxisOf(Op& op, Value parameter, Value x, int64_t axis) {
  const Value floats = op.g.Cast(parameter, DType::kFloat);
  if (op.symbols().Product(*floats->shape) == 1) {
    const auto* constant = ir::As<schema::Constant>(parameter);
    if (constant)
      return op.g.Cast(op.g.Constant({constant->dtype, {}, constant->bytes}), DType::kFloat);
    return op.g.Reshape(floats, {});
  }
  Need(floats->rank() == 1, Code::kAttribute, "it is quantised in blocks");
  Shape shape(x->rank() - AxisIn(axis, x->rank()), 1);
  shape[0] = floats->dim(0);
  return op.g.Reshape(floats, shape);
}

// From the inputs at `scale` and after it.
QuantisedAs ParametersAt(Op& op, size_t scale, Value x, DType dtype, int64_t axis) {
  Need(op.In(scale)->dtype == DType::kFloat, kUnhandledType);
  return {AlongAxisOf(op, op.In(scale), x, axis),
          op.Has(scale + 1) ? AlongAxisOf(op, op.In(scale + 1), x, axis) : op.g.Scalar(0), dtype};
}

Value FakeQuant(Op& op, Value floats, const QuantisedAs& as, bool per_channel = false) {
  const Quantisation how = LevelsOfType(as.dtype, per_channel);
  const Shape shape = per_channel ? Shape{floats->dim(-1)} : Shape();
  const auto listed = [&](Value x) {
    return x->rank() == 0 ? op.g.BroadcastTo(x, shape) : op.Reshape(x, shape);
  };
  const Value levels = op.g.Add(schema::FindLevels{how}, {listed(as.scale), listed(as.zero_point)});
  return op.g.Add(schema::FakeQuant{how}, {floats, levels});
}

Value Quantise(Op& op, Value floats, QuantisedAs as) {
  Need(IsByte(as.dtype), kUnhandledType);
  const auto least_code = static_cast<float>(LevelsOfType(as.dtype).least);
  const std::optional<float> zero_point = ir::ScalarOf(as.zero_point);
  const Value least_step =
      zero_point ? op.g.Scalar(least_code - *zero_point) : op.Of(kSub, least_code, as.zero_point);
  as.unrounded = floats;
  as.steps = op.Of(kToByteSteps, floats, as.scale, least_step);
  const Value codes = op.g.Cast(op.Of(kAdd, as.steps, as.zero_point), as.dtype);
  op.lowering.quantised()[codes] = as;
  return codes;
}

// What we know of those codes, if we made them with this zero point.
const QuantisedAs* MadeWith(Op& op, Value codes, Value zero_point) {
  const auto found = op.lowering.quantised().find(codes);
  if (found == op.lowering.quantised().end()) return nullptr;
  const Value own = found->second.zero_point;
  const bool is_its_cast =
      ir::As<schema::Cast>(zero_point) && ir::As<schema::Cast>(zero_point.node->inputs[0]) &&
      zero_point.node->inputs[0].node->inputs[0] == own;  // As DynamicQuantizeLinear gives it.
  return own == zero_point || is_its_cast ? &found->second : nullptr;
}

Value StepsOf(Op& op, Value codes, Value zero_point) {
  Need(IsByte(codes->dtype) || codes->dtype == DType::kInt32, kUnhandledType);
  if (const QuantisedAs* made = MadeWith(op, codes, zero_point)) return made->steps;
  const Value floats = op.g.Cast(codes, DType::kFloat);
  return ir::ScalarOf(zero_point) == 0 ? floats : op.Of(kSub, floats, zero_point);
}

Value Dequantise(Op& op, Value codes, QuantisedAs as) {
  as.steps = StepsOf(op, codes, as.zero_point);
  Value floats = op.Of(kMul, as.steps, as.scale);
  const bool has_one_range = as.scale->rank() == 0 && as.zero_point->rank() == 0;
  if (has_one_range && IsByte(as.dtype) && !ir::IsFixed(codes) && ir::ScalarOf(as.scale) > 0) {
    const QuantisedAs* made = MadeWith(op, codes, as.zero_point);
    floats = FakeQuant(op, made && made->scale == as.scale ? made->unrounded : floats, as);
  }
  op.lowering.quantised()[floats] = as;
  return floats;
}

// The codes at that input, which its scale and its zero point follow.
Value DequantisedInput(Op& op, size_t index, int64_t axis = 0) {
  const Value codes = op.In(index);
  return Dequantise(op, codes, ParametersAt(op, index + 1, codes, codes->dtype, axis));
}

Values QuantisedResult(Op& op, Value floats, size_t scale, int64_t axis = 0) {
  return {Quantise(op, floats, ParametersAt(op, scale, floats, op.TypeOfOutput(), axis))};
}

int64_t AxisOfRanges(Op& op) {
  op.Ignore({"saturate", "output_dtype"});  // The first is for 8-bit floats.
  Need(op.Int("block_size", 0) == 0 && op.Int("precision", 0) <= 1, Code::kAttribute,
       "it is quantised in blocks, or in 16-bit floats");
  return op.Int("axis", 1);
}

Values QuantizeLinear(Op& op) { return QuantisedResult(op, op.Floats(0), 1, AxisOfRanges(op)); }
Values DequantizeLinear(Op& op) { return {DequantisedInput(op, 0, AxisOfRanges(op))}; }

// The QLinear ops

// Its codes have the product of the two scales at those inputs.
Value BiasOfCodes(Op& op, size_t bias, size_t input_scale, size_t weight_scales) {
  if (!op.Has(bias)) return {};
  return op.Of(kMul, op.g.Cast(op.In(bias), DType::kFloat),
               op.Of(kMul, op.Floats(input_scale), op.Floats(weight_scales)));
}

Values QLinearConv(Op& op) {
  return QuantisedResult(
      op, Convolve(op, DequantisedInput(op, 0), DequantisedInput(op, 3), BiasOfCodes(op, 8, 1, 4)),
      6);
}

Values QLinearMatMul(Op& op) {
  return QuantisedResult(op, Multiply(op, DequantisedInput(op, 0, -2), DequantisedInput(op, 3, -1)),
                         6);
}

Values QGemm(Op& op) {
  Need(op.In(0)->rank() == 2 && op.In(3)->rank() == 2, kMalformed);
  const schema::MatMul matmul = {
      .transpose_a = op.Flag("transA"), .transpose_b = op.Flag("transB"), .epilogue = {}};
  Value y = Multiply(op, DequantisedInput(op, 0),
                     DequantisedInput(op, 3, matmul.transpose_b ? 0 : 1), matmul);
  if (const Value bias = BiasOfCodes(op, 6, 1, 4)) y = op.Of(kAdd, y, bias);
  y = op.Scaled(y, op.Float("alpha", 1));
  return op.Has(7) ? QuantisedResult(op, y, 7) : Values{y};
}

template <Opcode kOpcode>
Values QLinearBinary(Op& op) {
  return QuantisedResult(op, op.Of(kOpcode, DequantisedInput(op, 0), DequantisedInput(op, 3)), 6);
}

Values QLinearSigmoid(Op& op) {
  return QuantisedResult(op, op.Of(kSigmoid, DequantisedInput(op, 0)), 3);
}

Values QLinearGlobalAveragePool(Op& op) {
  const Value x = DequantisedInput(op, 0);
  Need(x->rank() >= 3, kMalformed);
  const schema::Reduce mean = {schema::Reduce::Kind::kMean,
                               op.Flag("channels_last") ? 1 - x->rank() : 2 - x->rank(),
                               x->rank() - 2, true};
  return QuantisedResult(op, op.g.Add(mean, {x}), 3);
}

Values QLinearConcat(Op& op) {
  Values parts;
  for (size_t i = 2; i < op.node.inputs.size(); i += 3) parts.push_back(DequantisedInput(op, i));
  Need(!parts.empty(), kMalformed);
  return QuantisedResult(op, op.Concat(parts, AxisIn(op.Int("axis", 0), parts[0]->rank())), 0);
}

// Dynamic quantisation

Values DynamicQuantizeLinear(Op& op) {
  const Value x = op.Floats(0);
  const Value span = op.g.Add(schema::Span{}, {x}, 2);
  const Value low = span.node->output(0), width = op.Of(kSub, span.node->output(1), low);
  const Value scale = op.Of(kSelect, width, op.Of(kDiv, width, 255.0F), 1.0F);
  const Value zero_point = op.Of(kRound, op.Of(kMin, op.Of(kDiv, op.Of(kNeg, low), scale), 255.0F));
  return {Quantise(op, x, {scale, zero_point, DType::kUInt8}), scale,
          op.g.Cast(zero_point, DType::kUInt8)};
}

Value StepsOfInput(Op& op, size_t codes, size_t zero_point, int64_t axis) {
  Need(IsByte(op.In(codes)->dtype), kUnhandledType);
  return StepsOf(
      op, op.In(codes),
      op.Has(zero_point) ? AlongAxisOf(op, op.In(zero_point), op.In(codes), axis) : op.g.Scalar(0));
}

Values IntegerSums(Op& op, Value floats) {
  op.NeedAllRead();
  Need(op.TypeOfOutput() == DType::kInt32, kMalformed);
  op.lowering.BindSums(*op.node.outputs[0], floats);
  return {};
}

Values MatMulInteger(Op& op) {
  const schema::MatMul matmul = {.epilogue = {}, .rows = RowValues::kWhole};
  return IntegerSums(op,
                     Multiply(op, StepsOfInput(op, 0, 2, -2), StepsOfInput(op, 1, 3, -1), matmul));
}

Values ConvInteger(Op& op) {
  return IntegerSums(op, Convolve(op, StepsOfInput(op, 0, 2, 1), StepsOfInput(op, 1, 3, 0), {}));
}

// Weights of 4 or 8 bits, with a scale for each block of a column. Inputs: a, the codes
// [columns, blocks, bytes], the scales, the zero points, the order of the rows, and a bias.
Values MatMulNBits(Op& op) {
  const int64_t depth = op.Int("K", 0), columns = op.Int("N", 0), bits = op.Int("bits", 4),
                block = op.Int("block_size", 0);
  Need(bits == 4 || bits == 8, Code::kAttribute, "its weights have neither 4 nor 8 bits");
  Need(op.Int("weight_prepacked", 0) == 0, Code::kAttribute, "its weights are packed for a GPU");
  Need(depth >= 1 && columns >= 1 && block >= 16 && block % 2 == 0 &&
           std::max({depth, columns, block}) < INT32_MAX,
       kMalformed);
  const int64_t blocks = CeilDiv(depth, block);
  const auto unpacked = [&](size_t index, int64_t count) {
    const Value bytes = op.Reshape(op.In(index), {columns, CeilDiv(count * bits, 8)});
    if (bits == 8) return bytes;
    const Values halves = {op.Of(IntegerKind::kBitwiseAnd, bytes, 15),
                           op.Of(IntegerKind::kRightShift, bytes, 4)};
    return op.Slice(op.Reshape(op.g.Add(schema::Pack{2}, halves), {columns, RoundUp(count, 2)}), 1,
                    0, count);
  };
  const auto for_each_row = [&](Value of_blocks) {
    const Value repeated =
        op.g.BroadcastTo(op.Reshape(op.g.Cast(of_blocks, DType::kFloat), {columns, blocks, 1}),
                         {columns, blocks, block});
    return op.Slice(op.g.Reshape(repeated, {columns, blocks * block}), 1, 0, depth);
  };
  Need(op.In(1)->dtype == DType::kUInt8, kUnhandledType);
  const Value codes = op.Slice(unpacked(1, blocks * block), 1, 0, depth);
  const Value zero_points =
      !op.Has(3) ? op.g.Scalar(bits == 4 ? 8 : 128)
                 : for_each_row(IsByte(op.In(3)->dtype) ? unpacked(3, blocks) : op.Floats(3));
  const Value weights = op.Of(kMul, op.Of(kSub, op.g.Cast(codes, DType::kFloat), zero_points),
                              for_each_row(op.Floats(2)));
  schema::MatMul matmul = {.transpose_b = true, .epilogue = {}};
  constexpr int64_t kAllowsBytes = 4;
  matmul.precision.integers = op.Int("accuracy_level", 0) == kAllowsBytes;
  return {op.PlusInput(Multiply(op, op.Floats(0), weights, matmul), 5)};
}

constexpr TableRow kQuantisedOps[] = {
    {"ConvInteger", ConvInteger},
    {"DequantizeLinear", DequantizeLinear},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear},
    {"MatMulInteger", MatMulInteger},
    {"QLinearConv", QLinearConv},
    {"QLinearMatMul", QLinearMatMul},
    {"QuantizeLinear", QuantizeLinear},
    {"com.microsoft.DequantizeLinear", DequantizeLinear},
    {"com.microsoft.MatMulNBits", MatMulNBits},
    {"com.microsoft.QGemm", QGemm},
    {"com.microsoft.QLinearAdd", QLinearBinary<kAdd>},
    {"com.microsoft.QLinearConcat", QLinearConcat},
    {"com.microsoft.QLinearGlobalAveragePool", QLinearGlobalAveragePool},
    {"com.microsoft.QLinearMul", QLinearBinary<kMul>},
    {"com.microsoft.QLinearSigmoid", QLinearSigmoid},
    {"com.microsoft.QuantizeLinear", QuantizeLinear},
};

}  // namespace

Value OnItsLevels(Op& op, Value filter, Value original) {
  const auto found = op.lowering.quantised().find(original);
  if (found == op.lowering.quantised().end() || !IsByte(found->second.dtype) ||
      !ir::IsFixed(original))
    return filter;
  const auto is_for_outputs = [&](Value parameter) {
    return parameter->rank() == 0 || parameter->rank() == original->rank();
  };
  const QuantisedAs& as = found->second;
  return is_for_outputs(as.scale) && is_for_outputs(as.zero_point) ? FakeQuant(op, filter, as, true)
                                                                   : filter;
}

Table QuantisedOps() { return kQuantisedOps; }

}  // namespace zentf::onnx
