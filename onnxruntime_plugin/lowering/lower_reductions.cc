// The ops that look along axes: reductions, softmax and the norms.
#include <cmath>

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

using enum Opcode;
using ReduceKind = schema::Reduce::Kind;
using IntegerReduction = schema::DynamicReduce::Kind;

struct Reduction {
  explicit Reduction(Op& op)
      : op(op), axes(op.IntsOrInput("axes", 1)), keeps_axes(op.Flag("keepdims", true)) {
    const int rank = op.In(0)->rank();
    Need(!op.Flag("noop_with_empty_axes") || !axes.empty(), Code::kAttribute, "it reduces nothing");
    const Axes all = ir::IdentityPermutation(rank);
    if (axes.empty()) axes.assign(all.begin(), all.end());
    for (int64_t& axis : axes) axis = AxisIn(axis, rank);
  }

  Value Of(ReduceKind kind, Value floats) const {
    return compose::Reduce(op.g, kind, floats, axes, keeps_axes);
  }

  Value Of(IntegerReduction kind, Value x) const {
    Need(x->dtype == DType::kFloat || IsIntegral(x->dtype) || x->dtype == DType::kBool,
         kUnhandledType);
    return op.g.Add(schema::DynamicReduce{kind, keeps_axes},
                    {x, op.g.Integers({axes.begin(), axes.end()})});
  }

  Op& op;
  std::vector<int64_t> axes;
  bool keeps_axes;
};

template <ReduceKind kOnFloats, IntegerReduction kOnIntegers>
Values SumOrMax(Op& op) {
  const Reduction reduction(op);
  const Value x = op.Numbers(0);
  return {x->dtype == DType::kFloat ? reduction.Of(kOnFloats, x) : reduction.Of(kOnIntegers, x)};
}

Values ReduceMin(Op& op) {
  const Reduction reduction(op);
  const Value x = op.Numbers(0);
  if (x->dtype != DType::kFloat) return {reduction.Of(IntegerReduction::kMin, x)};
  return {op.Of(kNeg, reduction.Of(ReduceKind::kMax, op.Of(kNeg, x)))};
}

// tf2onnx multiplies sizes with it.
Values ReduceProd(Op& op) {
  const Reduction reduction(op);
  const Value x = op.Numbers(0);
  const Dim product =
      x->elements && x->rank() == 1 ? op.symbols().Product(*x->elements) : Dim::Unknown();
  if (!product.known) return {reduction.Of(IntegerReduction::kProduct, x)};
  return {reduction.keeps_axes ? op.g.Integers({product}, x->dtype)
                               : op.g.Integer(product, x->dtype)};
}

Values ReduceMean(Op& op) { return {Reduction(op).Of(ReduceKind::kMean, op.Floats(0))}; }

template <Opcode kBefore, Opcode kAfter = kCopy>
Values SumBetween(Op& op) {
  const Value terms = kBefore == kCopy ? op.Floats(0) : op.Of(kBefore, op.Floats(0));
  const Value sum = Reduction(op).Of(ReduceKind::kSum, terms);
  return {kAfter == kCopy ? sum : op.Of(kAfter, sum)};
}

Values ReduceLogSumExp(Op& op) {
  Reduction reduction(op);
  const bool keeps_axes = std::exchange(reduction.keeps_axes, true);
  const Value x = op.Floats(0), largest = reduction.Of(ReduceKind::kMax, x);
  const Value shift = op.Of(kSelect, op.Of(kLess, op.Of(kAbs, largest), INFINITY), largest, 0.0F);
  const Value sum = reduction.Of(ReduceKind::kSum, op.Of(kExp, op.Of(kSub, x, shift)));
  const Value result = op.Of(kAdd, op.Of(kLog, sum), shift);
  return {keeps_axes ? result : op.Squeeze(result, reduction.axes)};
}

template <ReduceKind kKind>
Values GlobalPool(Op& op) {
  const Value x = op.Floats(0);
  Need(x->rank() >= 3, kMalformed);
  return {op.g.Add(schema::Reduce{kKind, 2 - x->rank(), x->rank() - 2, true}, {x})};
}

Value Ordered(Op& op) {
  const Value x = compose::WidenRounded(op.g, op.In(0));
  Need(x->dtype == DType::kFloat || IsIntegral(x->dtype), kUnhandledType);
  return x;
}

template <bool kLeast>
Values ArgExtreme(Op& op) {
  Need(!op.Flag("select_last_index"), Code::kAttribute, "it wants the last of equals");
  const Value x = Ordered(op);
  const int axis = AxisIn(op.Int("axis", 0), x->rank());
  const Value places = op.g.Add(schema::ArgExtreme{kLeast}, {x, op.g.Integer(axis)});
  return {op.Flag("keepdims", true) ? op.ExpandDims(places, axis) : places};
}

Values TopK(Op& op) {
  const Value x = Ordered(op);
  Need(op.Flag("largest", true), Code::kAttribute, "it wants the smallest");
  op.Ignore({"sorted"});
  const int axis = AxisIn(op.Int("axis", -1), x->rank()), last = x->rank() - 1;
  const Values k = op.Scalars(1);
  Need(k.size() == 1, kMalformed);
  Values results = ir::OutputsOf(
      op.g.Add(schema::TopK{true, DType::kInt64}, {op.MoveAxis(x, axis, last), k[0]}, 2));
  for (Value& result : results) result = op.MoveAxis(result, last, axis);
  return results;
}

Values CumSum(Op& op) {
  const std::vector<int64_t> axis = op.ConstantIntegers(1);
  Need(axis.size() == 1, kMalformed);
  const Value x = op.Numbers(0);
  return {op.g.Add(schema::Cumsum{op.Flag("exclusive"), op.Flag("reverse")},
                   {x, op.g.Integer(AxisIn(axis[0], x->rank()))})};
}

Value SoftmaxOfRows(ir::Builder& builder, Value x) { return builder.Add(schema::Softmax{}, {x}); }

// Before opset 13, all the axes from that one on count as one.
template <compose::Activation* kOverRows>
Values AlongAxis(Op& op) {
  op.NeedEnabled(Feature::kSoftmax);
  const Value x = op.Floats(0);
  const bool flattens = op.node.version < 13;
  const int axis = AxisIn(op.Int("axis", flattens ? 1 : -1), x->rank()), last = x->rank() - 1;
  if (!flattens || axis == last)
    return {op.MoveAxis(kOverRows(op.g, op.MoveAxis(x, axis, last)), last, axis)};
  Shape rows(x->shape->begin(), x->shape->begin() + axis);
  rows.push_back(op.symbols().Product(std::span(*x->shape).subspan(axis)));
  return {op.Reshape(kOverRows(op.g, op.Reshape(x, rows)), *x->shape)};
}

// Norms

Value Normalised(Op& op, Value x, bool centred, int64_t axis, float default_epsilon) {
  op.NeedEnabled(Feature::kNorm);
  Need(op.Int("stash_type", 1) == 1, Code::kAttribute,
       "it asks for statistics in another type than float32");
  const int first = AxisIn(axis, x->rank()) - x->rank();
  return op.g.Add(schema::Norm{.centred = centred,
                               .first_axis = first,
                               .axes = -first,
                               .epsilon = op.Float("epsilon", default_epsilon),
                               .epilogue = {}},
                  {x});
}

template <bool kCentred>
Values LayerNorm(Op& op) {
  const Value y =
      op.Of(kMul, Normalised(op, op.Floats(0), kCentred, op.Int("axis", -1), 1e-5F), op.Floats(1));
  return {kCentred ? op.PlusInput(y, 2) : y};
}

// Inputs: x, the skip connection, gamma, beta if it is centred, and a bias for x.
template <bool kCentred>
Values SkipLayerNorm(Op& op) {
  const Value sum = op.Of(kAdd, op.PlusInput(op.Floats(0), kCentred ? 4 : 3), op.Floats(1));
  const Value y = op.Of(kMul, Normalised(op, sum, kCentred, -1, 1e-12F), op.Floats(2));
  return {kCentred ? op.PlusInput(y, 3) : y, {}, {}, sum};
}

// BERT's first layer. Inputs: the ids of words and of segments, the tables of words, positions and
// segments, gamma, beta, the mask, and the ids of positions. Its second output is the texts'
// lengths.
Values EmbedLayerNorm(Op& op) {
  op.Ignore({"mask_index_type"});
  const Value words = op.Indices(0);
  Need(words->rank() == 2, kMalformed);
  const auto rows = [&](size_t table, Value ids) {
    return compose::Widen(op.g, op.Gather(op.In(table), ids, 0));
  };
  const Value positions = op.Has(8) ? op.Indices(8) : op.g.Range(0, words->dim(1), DType::kInt32);
  Value sum = op.Of(kAdd, rows(2, words), rows(3, positions));
  if (op.Has(1)) sum = op.Of(kAdd, sum, rows(4, op.Indices(1)));
  const Value y = op.PlusInput(op.Of(kMul, Normalised(op, sum, true, -1, 1e-12F), op.Floats(5)), 6);
  if (!op.Has(7))
    return {y, op.g.BroadcastTo(op.g.Integer(0, DType::kInt32), {words->dim(0)}), sum};
  const Value is_word = op.g.Cast(op.Of(IntegerKind::kEqual, op.Indices(7), 1), DType::kInt32);
  return {y, op.g.Add(schema::DynamicReduce{IntegerReduction::kSum}, {is_word, op.g.Integers({1})}),
          sum};
}

Values BatchNormalization(Op& op) {
  op.Ignore({"momentum"});
  Need(!op.Flag("training_mode") && op.node.outputs.size() == 1, Code::kTraining, "it is training");
  const Value x = op.Floats(0);
  Need(x->rank() >= 2, kMalformed);
  const compose::BatchNormWeights weights = {op.Floats(1), op.Floats(2), op.Floats(3), op.Floats(4),
                                             op.Float("epsilon", 1e-5F)};
  const int last = x->rank() - 1;
  return {op.MoveAxis(compose::BatchNorm(op.g, op.MoveAxis(x, 1, last), weights), last, 1)};
}

Values NormaliseGroups(Op& op, int64_t groups) {
  op.NeedEnabled(Feature::kNorm);
  const Value x = op.Floats(0);
  Need(x->rank() >= 3, kMalformed);
  const int last = x->rank() - 1;
  const Value normalised = op.g.Add(schema::GroupNorm{groups, op.Float("epsilon", 1e-5F), {}},
                                    {op.MoveAxis(x, 1, last)});
  return {op.MoveAxis(op.PlusInput(op.Of(kMul, normalised, op.Floats(1)), 2), last, 1)};
}

// Exporters write a group norm as an instance norm of [examples, groups, all the rest]. There, as
// for any sequence, each row has its own statistics, and needs no transposing.
Values InstanceNormalization(Op& op) {
  const Value x = op.Floats(0);
  if (x->rank() != 3) return NormaliseGroups(op, schema::GroupNorm::kEachChannel);
  const Value y = op.Of(kMul, Normalised(op, x, true, -1, 1e-5F), op.ExpandDims(op.Floats(1), 1));
  return {op.Of(kAdd, y, op.ExpandDims(op.Floats(2), 1))};
}

Values GroupNormalization(Op& op) {
  Need(op.node.version >= 21, Code::kAttribute, "its scale is for each group");
  Need(op.Int("stash_type", 1) == 1 && op.Int("num_groups", 0) > 0, kMalformed);
  return NormaliseGroups(op, op.Int("num_groups", 0));
}

// ONNX Runtime gives zeros for a vector of zeros.
Values LpNormalization(Op& op) {
  const Value x = op.Floats(0);
  const int64_t p = op.Int("p", 2);
  Need(p == 1 || p == 2, kMalformed);
  const Value sum = compose::Reduce(op.g, ReduceKind::kSum, op.Of(p == 1 ? kAbs : kSquare, x),
                                    {op.Int("axis", -1)}, true);
  const Value norm = p == 1 ? sum : op.Of(kSqrt, sum);
  return {op.Of(kSelect, norm, op.Of(kDiv, x, norm), 0.0F)};
}

constexpr TableRow kReducingOps[] = {
    {"ArgMax", ArgExtreme<false>},
    {"ArgMin", ArgExtreme<true>},
    {"BatchNormalization", BatchNormalization},
    {"CumSum", CumSum},
    {"GlobalAveragePool", GlobalPool<ReduceKind::kMean>},
    {"GlobalMaxPool", GlobalPool<ReduceKind::kMax>},
    {"GroupNormalization", GroupNormalization},
    {"InstanceNormalization", InstanceNormalization},
    {"LayerNormalization", LayerNorm<true>},
    {"LogSoftmax", AlongAxis<compose::LogSoftmax>},
    {"LpNormalization", LpNormalization},
    {"RMSNormalization", LayerNorm<false>},
    {"ReduceL1", SumBetween<kAbs>},
    {"ReduceL2", SumBetween<kSquare, kSqrt>},
    {"ReduceLogSum", SumBetween<kCopy, kLog>},
    {"ReduceLogSumExp", ReduceLogSumExp},
    {"ReduceMax", SumOrMax<ReduceKind::kMax, IntegerReduction::kMax>},
    {"ReduceMean", ReduceMean},
    {"ReduceMin", ReduceMin},
    {"ReduceProd", ReduceProd},
    {"ReduceSum", SumOrMax<ReduceKind::kSum, IntegerReduction::kSum>},
    {"ReduceSumSquare", SumBetween<kSquare>},
    {"SimplifiedLayerNormalization", LayerNorm<false>},
    {"Softmax", AlongAxis<SoftmaxOfRows>},
    {"TopK", TopK},
    {"com.microsoft.EmbedLayerNormalization", EmbedLayerNorm},
    {"com.microsoft.SkipLayerNormalization", SkipLayerNorm<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", SkipLayerNorm<false>},
};

}  // namespace

Table ReducingOps() { return kReducingOps; }

}  // namespace zentf::onnx
