// Products, reductions and norms.
#include <algorithm>
#include <cstring>

#include "engine/compose/activations.h"
#include "engine/compose/einsum.h"
#include "engine/compose/layers.h"
#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// A float holds every sum that an int32 does, to the nearest. So where the product of bytes is only
// ever cast to floats, it need not be an int32 on the way.
bool IsOnlyCastToFloats(const Facts& facts, int node) {
  const StockGraph& graph = facts.graph();
  const auto casts = [&](Use use) {
    const StockNode& user = graph[use.node];
    if (user.op == "Reshape" && use.index == 0) return IsOnlyCastToFloats(facts, use.node);
    return use.index == kControl || user.op == "Shape" ||
           (user.op == "Cast" && IsFloating(user.Type("DstT")));
  };
  return !facts[node].preserved && std::ranges::all_of(graph[node].uses, casts);
}

Values MatMul(Call& call) {
  const StockNode& node = call.node;
  if (call.inputs.size() == 2 && IsByte(call.inputs[0]->dtype) && IsByte(call.inputs[1]->dtype)) {
    const Facts& facts = call.lowering.facts();
    Need(node.Type("Tout") == DType::kInt32 &&
             IsOnlyCastToFloats(facts, facts.graph().Find(node.name)),
         Code::kType, "its integer result is not only cast to floats");
    call.NeedFeature(Feature::kMatMul);
    Builder& builder = call.builder;
    const Value sums = builder.Add(
        schema::MatMul{
            .transpose_a = node.Bool("adj_x"), .transpose_b = node.Bool("adj_y"), .epilogue = {}},
        {builder.Apply(Opcode::kCopy, {call.inputs[0]}),
         builder.Apply(Opcode::kCopy, {call.inputs[1]})});
    return {builder.Cast(sums, DType::kInt32)};
  }
  const Values operands = {call.Float(0), call.FloatOrWeight(1)};
  call.NeedFeature(Feature::kMatMul);
  schema::MatMul matmul = {.precision = call.precision(), .epilogue = {}};
  matmul.matrices_only = node.Is({"MatMul", "_FusedMatMul"});
  matmul.transpose_a = node.Bool(matmul.matrices_only ? "transpose_a" : "adj_x");
  matmul.transpose_b = node.Bool(matmul.matrices_only ? "transpose_b" : "adj_y");
  const DType dtype = call.inputs[0]->dtype;
  Need(call.inputs[1]->dtype == dtype && node.Type("Tout", dtype) == dtype, Code::kType,
       "it mixes types");
  return {ApplyFusedOps(call, call.builder.Add(matmul, operands))};
}

Values Einsum(Call& call) {
  call.NeedFeature(Feature::kMatMul);
  for (const size_t index : {0, 1}) call.Float(index);  // They are widened once they are arranged.
  const bool any_ranks = call.lowering.trust() == Trust::kNothing &&
                         (!call.inputs[0]->shape || !call.inputs[1]->shape);
  return {(any_ranks ? compose::EinsumOfAnyRanks : compose::Einsum)(
      call.builder, call.node.String("equation"), {call.inputs[0], call.inputs[1]},
      call.precision())};
}

Values Softmax(Call& call) {
  call.NeedFeature(Feature::kSoftmax);
  return {call.builder.Add(schema::Softmax{}, {call.Float(0)})};
}

Values LogSoftmax(Call& call) {
  call.NeedFeature(Feature::kSoftmax);
  return {compose::LogSoftmax(call.builder, call.Float(0))};
}

Value ReduceFloats(Call& call, schema::Reduce::Kind kind, Value x) {
  const std::optional<std::vector<int64_t>> axes = IntegersOf(call.inputs[1]);
  Need(axes && !axes->empty(), Code::kUnknownShape, "its axes are not constant");
  return compose::Reduce(call.builder, kind, x, *axes, call.node.Bool("keep_dims"));
}

Values Mean(Call& call) { return {ReduceFloats(call, schema::Reduce::Kind::kMean, call.Float(0))}; }

template <schema::DynamicReduce::Kind kKind>
Values Reduce(Call& call) {
  Builder& builder = call.builder;
  Need(!IsByte(call.inputs[0]->dtype), kUnhandledType);
  if (!IsFloating(call.inputs[0]->dtype))
    return {builder.Add(schema::DynamicReduce{kKind, call.node.Bool("keep_dims")}, call.inputs)};
  using enum schema::Reduce::Kind;
  if (kKind != schema::DynamicReduce::Kind::kMin)
    return {ReduceFloats(call, kKind == schema::DynamicReduce::Kind::kSum ? kSum : kMax,
                         call.Float(0))};
  const Value most = ReduceFloats(call, kMax, builder.Apply(Opcode::kNeg, {call.Float(0)}));
  return {builder.Apply(Opcode::kNeg, {most})};
}

Value Normalise(Call& call, int axes, float default_epsilon) {
  call.NeedFeature(Feature::kNorm);
  const float epsilon = call.node.Float("epsilon", default_epsilon);
  return call.builder.Add(schema::Norm{true, false, -axes, axes, epsilon, {}}, {call.Float(0)});
}

// Grappler turns a Fill of a known shape into a Const.
bool IsFilledWith(const Call& call, size_t index, float element) {
  const int id = call.node.inputs[index].node;
  const Facts& facts = call.lowering.facts();
  if (facts.graph()[id].op != "Const" || facts[id].may_be_fed) {
    return UniformValueOf(call.inputs[index]) == element;
  }
  constexpr int64_t kMostElements = 1 << 20;
  const auto constant = facts.ConstantOf(id, kMostElements);
  if (!constant || constant->dtype != DType::kFloat) return false;
  for (size_t at = 0; at < constant->bytes.size(); at += sizeof(element)) {
    float each = 0;
    std::memcpy(&each, &constant->bytes[at], sizeof(each));
    if (each != element) return false;
  }
  return true;
}

Values BatchNorm(Call& call) {
  const std::string_view format = call.node.String("data_format", "NHWC");
  const Value x = call.Float(0);
  if (!call.node.Bool("is_training", true)) {
    const DataFormat layout(call, static_cast<int>(format.size()));
    return {layout.Leave(ApplyBatchNorm(call, layout.Enter(x), 1))};
  }
  // tf-keras's layer norm: every row is a channel of one image.
  Need(format == "NCHW" && x->rank() == 4 && x->dim(0) == 1 && IsFilledWith(call, 1, 1) &&
           IsFilledWith(call, 2, 0),
       Code::kTraining, "it is training: its is_training is true");
  return {Normalise(call, 2, 1e-4F)};
}

// With oneDNN, TensorFlow's remapper joins a batch norm to the addition and the ReLU after it.
Values BatchNormWithActivation(Call& call) {
  const std::string_view activation = call.node.String("activation_mode", "Identity");
  Need(!call.node.Bool("is_training", true), Code::kTraining,
       "it is training: its is_training is true");
  Need(activation == "Identity" || activation == "Relu", Code::kAttribute,
       "we do not know its activation");
  Value result = BatchNorm(call)[0];
  for (size_t side = 5; side < call.inputs.size(); ++side) {
    result = call.builder.Apply(Opcode::kAddSame, {result, call.Float(side)});
  }
  return {activation == "Relu" ? call.builder.Apply(Opcode::kRelu, {result}) : result};
}

Values MklLayerNorm(Call& call) {
  Need(call.inputs[1]->rank() == 1 && call.inputs[2]->rank() == 1, Code::kUnknownShape,
       "its axes are not known");
  const Value scaled = call.builder.Apply(Opcode::kMul, {Normalise(call, 1, 1e-3F), call.Float(1)});
  return {call.builder.Apply(Opcode::kBiasAdd, {scaled, call.Float(2)})};
}

constexpr StockOp kLayerOps[] = {
    {"MatMul", 2, MatMul},
    {"BatchMatMul", 2, MatMul},
    {"BatchMatMulV2", 2, MatMul},
    {"BatchMatMulV3", 2, MatMul},
    {"_FusedMatMul", kAnyNumber, MatMul},
    {"_MklFusedBatchMatMulV2", kAnyNumber, MatMul},
    {"Einsum", 2, Einsum},
    {"Softmax", 1, Softmax},
    {"LogSoftmax", 1, LogSoftmax},
    {"Mean", 2, Mean},
    {"Sum", 2, Reduce<schema::DynamicReduce::Kind::kSum>},
    {"Min", 2, Reduce<schema::DynamicReduce::Kind::kMin>},
    {"Max", 2, Reduce<schema::DynamicReduce::Kind::kMax>},
    {"All", 2, Reduce<schema::DynamicReduce::Kind::kMin>},
    {"Any", 2, Reduce<schema::DynamicReduce::Kind::kMax>},
    {"FusedBatchNorm", 5, BatchNorm},
    {"FusedBatchNormV2", 5, BatchNorm},
    {"FusedBatchNormV3", 5, BatchNorm},
    {"_FusedBatchNormEx", kAnyNumber, BatchNormWithActivation},
    {"_MklLayerNorm", 3, MklLayerNorm},
};

}  // namespace

std::span<const StockOp> LayerOps() { return kLayerOps; }

}  // namespace zentf::lowering
