// Reads and writes at places that a tensor names. A negative index counts from the end.
#include <algorithm>

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

// `size` is a scalar, or has one size for each index of the last axis.
Value Wrapped(Op& op, Value indices, Value size) {
  const auto is_size = [&](const Dim& index) { return op.symbols().IsSize(index); };
  if (indices->elements && std::ranges::all_of(*indices->elements, is_size)) return indices;
  const Value from_end = op.Of(IntegerKind::kAdd, indices, op.g.Cast(size, indices->dtype));
  return op.Choose(op.Of(IntegerKind::kLess, indices, 0), from_end, indices);
}

Value Wrapped(Op& op, Value indices, const Dim& size) {
  std::optional<std::vector<int64_t>> constants = ir::IntegersOf(indices);
  if (!constants || indices->rank() != 1 || !size.is_constant())
    return Wrapped(op, indices, op.g.Integer(size, indices->dtype));
  for (int64_t& index : *constants) index += index < 0 ? size.offset : 0;
  return op.g.Integers({constants->begin(), constants->end()});
}

// The rules hoist work on the items of a list out of the loop that reads them one by one.
Value ItemOfSequence(Op& op, Value sequence, Value index) {
  ir::Scope* const inside = op.g.scope();
  const Value any_shape = op.g.Integer(-1, DType::kInt32);
  op.g.SetContext(op.node.name, inside->parent);
  const Value list =
      op.g.Add(schema::List{ir::ListKind::kFromTensor, sequence->dtype}, {sequence, any_shape});
  op.g.SetContext(op.node.name, inside);
  return op.g.Add(schema::List{ir::ListKind::kGetItem, sequence->dtype}, {list, index, any_shape});
}

Values Gather(Op& op) {
  const Value x = op.Movable(0), indices = op.Indices(1);
  const int axis = AxisIn(op.Int("axis", 0), x->rank());
  if (indices->rank() == 0 && KnownAs(indices).is_constant())
    return {op.Item(x, axis, KnownAs(indices).offset)};
  const Value places = Wrapped(op, indices, x->dim(axis));
  const bool walks_sequence = axis == 0 && indices->rank() == 0 && x->dtype == DType::kFloat &&
                              !ir::IsFixed(x) && indices.node->scope == op.g.scope() &&
                              x.node->scope->depth < op.g.scope()->depth;
  if (walks_sequence) return {ItemOfSequence(op, x, places)};
  if (x.node->origin == ir::Origin::kWeights) op.NeedEnabled(Feature::kEmbedding);
  return {op.Gather(x, places, axis)};
}

Values GatherElements(Op& op) {
  Value x = op.Movable(0);
  const Value indices = op.Indices(1);
  Need(x->rank() == indices->rank(), kMalformed);
  const int axis = AxisIn(op.Int("axis", 0), x->rank()), last = x->rank() - 1;
  for (int other = 0; other <= last; ++other) {
    if (other != axis) x = op.Slice(x, other, 0, indices->dim(other));
  }
  const Value places = op.MoveAxis(Wrapped(op, indices, x->dim(axis)), axis, last);
  if (last == 0) return {op.Gather(x, places, 0)};
  const Value taken =
      op.g.Add(schema::BatchGather{last}, {op.MoveAxis(x, axis, last), places, op.g.Integer(last)});
  return {op.MoveAxis(taken, last, axis)};
}

Value WrappedTuples(Op& op, Value x) {
  const Value tuples = op.Indices(1);
  Need(tuples->rank() >= 1, kMalformed);
  const int64_t depth = ConstantSize(tuples->dim(-1));
  Need(depth >= 1 && depth <= x->rank(), kMalformed);
  return Wrapped(op, tuples, op.g.Integers({x->shape->begin(), x->shape->begin() + depth}));
}

Values GatherND(Op& op) {
  Need(op.Int("batch_dims", 0) == 0, Code::kAttribute, "it has batch axes");
  return {op.g.Add(schema::GatherNd{}, {op.Movable(0), WrappedTuples(op, op.In(0))})};
}

Values ScatterND(Op& op) {
  const std::string_view reduction = op.Text("reduction", "none");
  const Value x = op.Numbers(0);
  const bool adds = reduction == "add";
  Need(adds || reduction == "none", Code::kAttribute, "we lack its reduction");
  Need(!adds || x->dtype == DType::kFloat || IsIntegral(x->dtype), kUnhandledType);
  Value tuples = WrappedTuples(op, x), updates = op.Numbers(2);
  if (tuples->rank() == 1) {
    tuples = op.ExpandDims(tuples, 0);
    updates = op.ExpandDims(updates, 0);
  }
  return {op.g.Add(schema::Scatter{adds}, {x, tuples, updates})};
}

Values NonZero(Op& op) {
  const Value x = compose::WidenRounded(op.g, op.In(0));
  Need(x->rank() >= 1, Code::kAttribute, "its input is a scalar");
  return {op.g.Transpose(op.g.Add(schema::Where{}, {op.g.Cast(x, DType::kBool)}), {1, 0})};
}

Values Trilu(Op& op) {
  const Value x = op.Numbers(0);
  Need(x->rank() >= 2, kMalformed);
  const Value rows = op.ExpandDims(op.g.Range(0, x->dim(-2), DType::kInt64), 1);
  const Value diagonals = op.Of(IntegerKind::kSub, op.g.Range(0, x->dim(-1), DType::kInt64), rows);
  const Value bound = op.Has(1) ? op.Reshape(op.Indices(1), {}) : op.g.Integer(0);
  const IntegerKind keeps =
      op.Flag("upper", true) ? IntegerKind::kGreaterEqual : IntegerKind::kLessEqual;
  return {op.Choose(op.Of(keeps, diagonals, bound), x, op.g.Scalar(0, x->dtype))};
}

constexpr TableRow kIndexingOps[] = {
    {"Gather", Gather},   {"GatherElements", GatherElements}, {"GatherND", GatherND},
    {"NonZero", NonZero}, {"ScatterND", ScatterND},           {"Trilu", Trilu},
};

}  // namespace

Table IndexingOps() { return kIndexingOps; }

}  // namespace zentf::onnx
