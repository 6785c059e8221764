// Variables, gathers, sums over segments and the parts of sparse tensors.
#include <algorithm>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;
using Pooling = schema::Lookup::Pooling;

Values ReadVariable(Call& call) {
  Need(call.lowering.has_variables(), Code::kBoundary, "it is a weight");
  return {call.lowering.Read(call.inputs[0], call.node.Type("dtype"), InputSource::Kind::kRead)};
}

Values Gather(Call& call) {
  const int64_t batch_dims = call.node.Int("batch_dims");
  Need(batch_dims == 0 || call.node.op == "GatherV2", Code::kAttribute, "its batch_dims is not 0");
  Values inputs = call.inputs;
  if (call.node.op == "ResourceGather") {
    call.NeedFeature(Feature::kEmbedding);
    inputs[0] = call.lowering.Read(inputs[0], call.node.Type("dtype"), InputSource::Kind::kTable);
  }
  Need(IsIntegral(inputs[1]->dtype), Code::kType, "we do not handle the type of its ids");
  if (batch_dims != 0) return {call.builder.Add(schema::BatchGather{batch_dims}, inputs)};
  if (inputs.size() == 2) inputs.push_back(call.builder.Integer(0));
  return {call.builder.Apply(LayoutKind::kGather, inputs)};
}

Values GatherNd(Call& call) {
  Need(call.node.String("bad_indices_policy") != "IGNORE", Code::kAttribute,
       "it ignores indices that are out of range");
  Need(IsIntegral(call.inputs[1]->dtype), Code::kType, "we do not handle the type of its ids");
  Values inputs = call.inputs;
  if (call.node.op == "ResourceGatherNd")
    inputs[0] = call.lowering.Read(inputs[0], call.node.Type("dtype"), InputSource::Kind::kTable);
  return {call.builder.Add(schema::GatherNd(), inputs)};
}

Value SumSegments(Call& call, Pooling pooling, Value ids, Value segments) {
  call.NeedFeature(Feature::kEmbedding);
  Need(call.inputs[0]->rank() == 2, Code::kUnknownShape, "its data is not known to be a matrix");
  return call.builder.Add(schema::Embedding{{{schema::Lookup::Kind::kSegments, pooling}}},
                          {call.Float(0), ids, segments});
}

template <Pooling kPooling>
Values SparseSegments(Call& call) {
  return {SumSegments(call, kPooling, call.inputs[1], call.inputs[2])};
}

Values SegmentSum(Call& call) {
  Need(call.inputs[0]->rank() == 2, Code::kUnknownShape, "its data is not known to be a matrix");
  const Value all = call.builder.Range(0, call.inputs[0]->dim(0), DType::kInt64);
  return {SumSegments(call, Pooling::kSum, all, call.inputs[1])};
}

Values UnsortedSegmentSum(Call& call) {
  call.NeedFeature(Feature::kEmbedding);
  Builder& builder = call.builder;
  const Value data = call.Float(0), segments = call.inputs[1], count = call.inputs[2];
  Need(data->rank() >= 1 && segments->rank() == 1 && IsIntegral(segments->dtype),
       Code::kUnknownShape, "its segment_ids are not known to be a vector");
  Need(count->rank() == 0, Code::kUnknownShape, "its num_segments is not known to be a scalar");
  Shape shape = *data->shape;
  const Dim width = builder.symbols().Product(std::span(shape).subspan(1));
  Need(width.known, kInvolvedShape);
  const schema::Lookup sums = {.kind = schema::Lookup::Kind::kSparse,
                               .sparse = {.skips_negative_bags = true}};
  const Value result = builder.Add(schema::Embedding{{sums}},
                                   {builder.Reshape(data, {shape[0], width}),
                                    builder.Range(0, shape[0], DType::kInt64), segments, count});
  shape[0] = result->dim(0);
  return {builder.Reshape(result, shape)};
}

Values SparseReshape(Call& call) {
  return OutputsOf(call.builder.Add(schema::SparseReshape{}, call.inputs, 2));
}

Values FillEmptyRows(Call& call) {
  return OutputsOf(call.builder.Add(schema::FillEmptyRows{call.node.op == "RaggedFillEmptyRows"},
                                    call.inputs, 4));
}

// Whether the node takes the rows of its first input that its second names.
bool PicksRows(const Facts& facts, const StockNode& node) {
  if (node.data_inputs < 2 || node.Int("batch_dims") != 0) return false;
  if (node.op != "GatherV2") {
    return node.Is({"Gather", "ResourceGather", "SparseSegmentSum", "SparseSegmentMean",
                    "SparseSegmentSqrtN"});
  }
  const auto axis = facts.SmallConstant(node.inputs[node.data_inputs - 1].node);
  return axis && axis->bytes.find_first_not_of('\0') == std::string::npos;
}

// Sparse lookups fetch each distinct row once and then pick among those rows. Nobody else sees
// the distinct ids, so it makes no difference if every id is taken to be distinct.
Values Unique(Call& call) {
  const Facts& facts = call.lowering.facts();
  const StockGraph& graph = facts.graph();
  const int self = graph.Find(call.node.name);
  const auto readers = [&](int node, int index) {
    std::vector<int> nodes;
    for (const Use use : graph[node].uses) {
      if (use.index == index) nodes.push_back(use.node);
    }
    return nodes;
  };
  const auto picks_by = [&](int node, int index) {
    return PicksRows(facts, graph[node]) && graph[node].inputs[1] == Port{self, index};
  };
  const std::vector<int> fetch = readers(self, 0);
  const std::vector<int> picks = readers(self, 1);
  const Value ids = call.inputs[0];
  const DType dtype = call.node.Type("out_idx", DType::kInt32);
  Need(ids->rank() == 1 && IsIntegral(dtype) && fetch.size() == 1 && picks_by(fetch[0], 0) &&
           !graph[fetch[0]].op.starts_with("Sparse") && !facts[fetch[0]].fetched &&
           readers(fetch[0], 0) == picks &&
           std::all_of(picks.begin(), picks.end(), [&](int node) { return picks_by(node, 1); }),
       Code::kAttribute, "it is not part of a sparse lookup");
  return {ids, call.builder.Range(0, ids->dim(0), dtype)};
}

using enum StockOp::Takes;
constexpr StockOp kLookupOps[] = {
    {"ReadVariableOp", 1, ReadVariable, kAnything},
    {"ResourceGather", 2, Gather, kAnything},
    {"Gather", 2, Gather, kTensorsToMove},
    {"GatherV2", 3, Gather, kTensorsToMove},
    {"GatherNd", 2, GatherNd, kTensorsToMove},
    {"ResourceGatherNd", 2, GatherNd, kAnything},
    {"SparseSegmentSum", 3, SparseSegments<Pooling::kSum>},
    {"SparseSegmentMean", 3, SparseSegments<Pooling::kMean>},
    {"SparseSegmentSqrtN", 3, SparseSegments<Pooling::kSqrtN>},
    {"SegmentSum", 2, SegmentSum},
    {"UnsortedSegmentSum", 3, UnsortedSegmentSum},
    {"SparseReshape", 3, SparseReshape},
    {"SparseFillEmptyRows", 4, FillEmptyRows},
    {"RaggedFillEmptyRows", 4, FillEmptyRows},
    {"Unique", 1, Unique},
};

}  // namespace

std::span<const StockOp> LookupOps() { return kLookupOps; }

}  // namespace zentf::lowering
