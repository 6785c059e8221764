// Ops that move elements and are made of several simpler ones.
#include <algorithm>

#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

void NeedKnown(const Shape& shape) {
  Need(std::ranges::count(shape, Dim::Unknown()) == 0, kInvolvedShape);
}

// Fails unless all of it lies inside.
Value SliceAlong(Builder& builder, Value x, int axis, const Dim& begin, const Dim& size) {
  Shape begins(x->rank(), 0), sizes(x->rank(), -1);
  begins[axis] = begin;
  sizes[axis] = size;
  NeedKnown({begin, size});
  return builder.Apply(LayoutKind::kSlice, {x, builder.Integers(begins), builder.Integers(sizes)});
}

// border(x, axis, its width, whether it comes after x) gives each one that is not empty.
Values PadWith(Call& call, FunctionRef<Value(Value, int, int64_t, bool)> border) {
  Value x = call.inputs[0];
  const auto pads = IntegersOf(call.inputs[1]);
  Need(x->shape.has_value(), kUnknownRank);
  Need(pads.has_value(), Code::kUnknownShape, "its paddings are not constant");
  Need(call.inputs[1]->shape == Shape{x->rank(), 2}, kMalformed);
  for (int axis = 0; axis < x->rank(); ++axis) {
    const int64_t before = (*pads)[2 * size_t{1} * axis], after = (*pads)[2 * axis + 1];
    Need(std::min(before, after) >= 0 && std::max(before, after) <= INT32_MAX, kMalformed);
    Values parts = {x};
    if (before > 0) parts.insert(parts.begin(), border(x, axis, before, false));
    if (after > 0) parts.push_back(border(x, axis, after, true));
    parts.push_back(call.builder.Integer(axis));
    if (parts.size() > 2) x = call.builder.Apply(LayoutKind::kConcat, parts);
  }
  return {x};
}

Values PadWithValue(Call& call) {
  Builder& builder = call.builder;
  if (ScalarOf(call.inputs[2]) == 0)
    return {builder.Apply(LayoutKind::kPad, {call.inputs[0], call.inputs[1]})};
  return PadWith(call, [&](Value x, int axis, int64_t width, bool /*after*/) {
    Shape shape = *x->shape;
    shape[axis] = width;
    return builder.Apply(LayoutKind::kFill, {builder.Integers(shape), call.inputs[2]});
  });
}

Values MirrorPad(Call& call) {
  Builder& builder = call.builder;
  const int64_t edge = call.node.String("mode") == "REFLECT" ? 1 : 0;
  return PadWith(call, [&](Value x, int axis, int64_t width, bool after) {
    const Dim begin = after ? builder.symbols().Add(x->dim(axis), -width - edge) : edge;
    return builder.Apply(LayoutKind::kReverse,
                         {SliceAlong(builder, x, axis, begin, width), builder.Integers({axis})});
  });
}

// DepthToSpace and SpaceToDepth.
Values ShuffleBlocks(Call& call) {
  Builder& builder = call.builder;
  Symbols& symbols = builder.symbols();
  const DataFormat format(call, 4);
  const Value x = format.Enter(call.inputs[0]);
  const int64_t side = call.node.Int("block_size");
  Need(x->rank() == 4, kUnknownRank);
  Need(side >= 1 && side <= 1 << 10, kMalformed);
  const Shape& in = *x->shape;
  const Shape split =
      call.node.op == "DepthToSpace"
          ? Shape{in[0], in[1], in[2], side, side, symbols.FloorDiv(in[3], side * side)}
          : Shape{in[0], symbols.FloorDiv(in[1], side), side, symbols.FloorDiv(in[2], side), side,
                  in[3]};
  const Shape joined =
      call.node.op == "DepthToSpace"
          ? Shape{in[0], symbols.Multiply(in[1], side), symbols.Multiply(in[2], side), split[5]}
          : Shape{in[0], split[1], split[3], symbols.Multiply(in[3], side * side)};
  NeedKnown(split);
  NeedKnown(joined);
  const Value blocks = builder.Apply(LayoutKind::kReshape, {x, builder.Integers(split)});
  return {format.Leave(builder.Reshape(builder.Transpose(blocks, {0, 1, 3, 2, 4, 5}), joined))};
}

Values Roll(Call& call) {
  Builder& builder = call.builder;
  Value x = call.inputs[0];
  const auto shifts = IntegersOf(call.inputs[1]), axes = IntegersOf(call.inputs[2]);
  Need(x->rank() >= 1, kUnknownRank);
  Need(shifts && axes, Code::kUnknownShape, "its shift or its axis is not constant");
  Need(SameShape(call.inputs[1], call.inputs[2]) && call.inputs[1]->rank() <= 1, kMalformed);
  for (size_t i = 0; i < axes->size(); ++i) {
    Need((*axes)[i] >= -x->rank() && (*axes)[i] < x->rank(), Code::kMalformed,
         "an axis is out of range");
    const auto axis = static_cast<int>(((*axes)[i] + x->rank()) % x->rank());
    const Value size = builder.Integer(x->dim(axis));
    const Value period = x->dim(axis).is_constant()
                             ? builder.Integer(std::max<int64_t>(x->dim(axis).offset, 1))
                             : builder.Apply(IntegerKind::kMaximum, {size, builder.Integer(1)});
    const Value shift = builder.Canonical(
        builder.Apply(IntegerKind::kFloorMod, {builder.Integer((*shifts)[i]), period}));
    const Value kept = builder.Canonical(builder.Apply(IntegerKind::kSub, {size, shift}));
    const Value sizes = builder.Canonical(builder.Add(schema::Pack{0}, {kept, shift}));
    const Values parts = OutputsOf(
        builder.Add(schema::Layout{LayoutKind::kSplitV}, {x, sizes, builder.Integer(axis)}, 2));
    x = builder.Reshape(
        builder.Apply(LayoutKind::kConcat, {parts[1], parts[0], builder.Integer(axis)}), *x->shape);
  }
  return {x};
}

using enum StockOp::Takes;
constexpr StockOp kRearrangingOps[] = {
    {"PadV2", 3, PadWithValue, kTensorsToMove},
    {"MirrorPad", 2, MirrorPad, kTensorsToMove},
    {"DepthToSpace", 1, ShuffleBlocks, kTensorsToMove},
    {"SpaceToDepth", 1, ShuffleBlocks, kTensorsToMove},
    {"Roll", 3, Roll, kTensorsToMove},
};

}  // namespace

std::span<const StockOp> RearrangingOps() { return kRearrangingOps; }

}  // namespace zentf::lowering
