// Ops that choose: among scores, or places to read and write.
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

DType IndexType(const Call& call, std::string_view attribute, DType absent) {
  const DType dtype = call.node.Type(attribute, absent);
  Need(IsIntegral(dtype), Code::kType, "we do not handle the type of its indices");
  return dtype;
}

// Rounding to 16 bits makes ties, which we would not see in the unrounded values.
void NeedFloat32Scores(const Call& call) {
  Need(call.inputs[0]->dtype == DType::kFloat, Code::kRounding, "its scores are not float32");
}

Values ArgExtreme(Call& call) {
  Values inputs = call.inputs;
  if (IsFloating(inputs[0]->dtype)) inputs[0] = call.builder.Cast(inputs[0], DType::kFloat);
  const DType dtype = IndexType(call, "output_type", DType::kInt64);
  return {call.builder.Add(schema::ArgExtreme{call.node.op == "ArgMin", dtype}, inputs)};
}

Values TopK(Call& call) {
  const schema::TopK top = {call.node.Bool("sorted", true),
                            IndexType(call, "index_type", DType::kInt32)};
  if (!top.sorted || !IsIntegral(call.inputs[0]->dtype)) NeedFloat32Scores(call);
  return OutputsOf(call.builder.Add(top, call.inputs, 2));
}

Values Multinomial(Call& call) {
  NeedFloat32Scores(call);
  const DType dtype = IndexType(call, "output_dtype", DType::kInt64);
  return {call.builder.Add(schema::Multinomial{dtype}, call.inputs)};
}

Values Update(Call& call) { return {call.builder.Add(schema::Update{}, call.inputs)}; }

Values DynamicSlice(Call& call) { return {call.builder.Add(schema::DynamicSlice{}, call.inputs)}; }

Value Scatter(Call& call, bool adds, const Values& inputs) {
  const DType dtype = inputs[0]->dtype;
  Need(!adds || dtype == DType::kFloat || IsIntegral(dtype), kUnhandledType);
  Need(inputs[1]->rank() >= 2, Code::kUnknownShape,
       "its indices are not known to be a list of tuples");
  Need(call.node.String("bad_indices_policy") != "IGNORE", Code::kAttribute,
       "it ignores indices that are out of range");
  return call.builder.Add(schema::Scatter{adds}, inputs);
}

Values ScatterInto(Call& call) {
  const Node& target = *call.inputs[0].node;
  const StockNode& source = call.lowering.facts().graph()[call.node.inputs[0].node];
  Need(call.lowering.has_variables() || target.operation || target.origin != Origin::kData ||
           source.op == "ReadVariableOp",
       Code::kBoundary, "we would have to copy a tensor that TensorFlow can update in place");
  return {Scatter(call, call.node.op == "TensorScatterAdd", call.inputs)};
}

Values ScatterIntoZeros(Call& call) {
  const Values& in = call.inputs;
  const Value zeros =
      call.builder.Apply(LayoutKind::kFill, {in[2], call.builder.Scalar(0, in[1]->dtype)});
  return {Scatter(call, true, {zeros, in[0], in[1]})};
}

Values Where(Call& call) {
  Need(call.inputs[0]->dtype == DType::kBool, Code::kMalformed, "its condition is not bool");
  return {call.builder.Add(schema::Where{}, call.inputs)};
}

constexpr StockOp kSelectionOps[] = {
    {"ArgMax", 2, ArgExtreme},
    {"ArgMin", 2, ArgExtreme},
    {"TopKV2", 2, TopK},
    {"StatelessMultinomial", 3, Multinomial},
    {"XlaDynamicUpdateSlice", 3, Update},
    {"XlaDynamicSlice", 3, DynamicSlice},
    {"TensorScatterUpdate", 3, ScatterInto},
    {"TensorScatterAdd", 3, ScatterInto},
    {"ScatterNd", 3, ScatterIntoZeros},
    {"Where", 1, Where},
};

}  // namespace

std::span<const StockOp> SelectionOps() { return kSelectionOps; }

}  // namespace zentf::lowering
