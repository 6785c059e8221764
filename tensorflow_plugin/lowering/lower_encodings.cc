// Buckets, and one-hot and multi-hot encodings.
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;
using Bags = schema::Tally::Bags;

Values Bucketize(Call& call) {
  const schema::Bucketize bucketize = {call.node.Floats("boundaries")};
  Need(bucketize.IsSound(), Code::kMalformed, "its boundaries are not sorted");
  return {call.builder.Add(bucketize, call.inputs)};
}

// Bincounts clamp the largest id between two bounds, which Keras makes equal.
Value DepthOf(Value depth) {
  const Values* capped = Match(depth, IntegerKind::kMinimum);
  for (int side = 0; capped && side < 2; ++side) {
    const Value bound = (*capped)[side], raised = (*capped)[1 - side];
    if (Match(raised, IntegerKind::kMaximum) && OtherInput(*raised.node, bound) &&
        depth->rank() == 0)
      return bound;
  }
  return depth;
}

Value Tally(Call& call, const schema::Tally& tally, Values inputs) {
  call.NeedFeature(Feature::kEmbedding);
  Need(IsIntegral(inputs[0]->dtype), Code::kType, "we do not handle the type of its ids");
  inputs[1] = DepthOf(inputs[1]);
  return call.builder.Add(tally, inputs);
}

Values OneHot(Call& call) {
  Builder& builder = call.builder;
  const Value on = call.inputs[2], off = call.inputs[3];
  Value hot = Tally(call, {Bags::kEach}, {call.inputs[0], call.inputs[1]});
  if (const int64_t axis = call.node.Int("axis", -1); axis != -1) {
    Need(axis >= 0 && axis < hot->rank(), kUnknownRank);
    Axes order = IdentityPermutation(hot->rank() - 1);
    order.insert(order.begin() + axis, hot->rank() - 1);
    hot = builder.Transpose(hot, order);
  }
  if (ScalarOf(on) == 1 && ScalarOf(off) == 0) return {builder.Cast(hot, on->dtype)};
  Need(on->rank() == 0 && off->rank() == 0, Code::kUnknownShape,
       "its values are not known to be scalars");
  if (IsFloating(on->dtype))
    return {builder.Apply(Opcode::kSelect, {hot, call.Float(2), call.Float(3)})};
  return {builder.Apply(IntegerKind::kSelect, {builder.Cast(hot, DType::kBool), on, off})};
}

Values Bincount(Call& call) {
  const Values& in = call.inputs;
  const bool ragged = call.node.op == "RaggedBincount";
  const bool binary = call.node.Bool("binary_output");
  const DType dtype = in.back()->dtype;
  Need(in.back()->dim(0) == 0, Code::kAttribute, "it has weights");
  // A float stops counting at 2^24, as stock's does.
  Need(binary || dtype == DType::kFloat, Code::kType, "it counts in integers");
  const Value counts = ragged ? Tally(call, {Bags::kRagged, binary}, {in[1], in[2], in[0]})
                              : Tally(call, {Bags::kLastAxis, binary}, {in[0], in[1]});
  return {call.builder.Cast(counts, dtype)};
}

constexpr StockOp kEncodingOps[] = {
    {"Bucketize", 1, Bucketize},
    {"OneHot", 4, OneHot, StockOp::Takes::kTensorsToMove},
    {"DenseBincount", 3, Bincount},
    {"RaggedBincount", 4, Bincount},
};

}  // namespace

std::span<const StockOp> EncodingOps() { return kEncodingOps; }

}  // namespace zentf::lowering
