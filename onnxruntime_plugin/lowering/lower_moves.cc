// The ops that move elements to places that follow from shapes, and those that ask about shapes.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/ir/ops.h"
#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

Values Identity(Op& op) { return {op.In(0)}; }

Values ShapeOf(Op& op) {
  const Value x = op.In(0);
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x->rank() : axis, 0, x->rank());
  };
  const int64_t start = place(op.Int("start", 0)), end = place(op.Int("end", x->rank()));
  return {op.g.Integers({x->shape->begin() + start, x->shape->begin() + std::max(start, end)})};
}

Values ElementCount(Op& op) {
  const Dim size = op.symbols().Product(*op.In(0)->shape);
  Need(size.known, kInvolvedShape);
  return {op.g.Integer(size)};
}

Value Packed(Op& op, const Values& scalars) {
  return scalars.empty() ? op.g.Integers({}) : op.g.Canonical(op.g.Add(schema::Pack{0}, scalars));
}

// A size of 0 stands for the input's own on that axis. One that is known to be another size of the
// inputs is not 0, since a call with an empty input is compiled for itself.
Values Reshape(Op& op) {
  const Value x = op.Movable(0);
  Values sizes = op.Scalars(1);
  const int copied = op.Flag("allowzero") ? 0 : std::min<int>(x->rank(), std::ssize(sizes));
  for (int axis = 0; axis < copied; ++axis) {
    const Value own = op.g.Integer(x->dim(axis));
    Value& size = sizes[axis];
    if (KnownAs(size) == 0) size = own;
    if (!KnownAs(size).known) size = op.Choose(op.Of(IntegerKind::kEqual, size, 0), own, size);
  }
  return {op.g.Apply(LayoutKind::kReshape, {x, Packed(op, sizes)})};
}

Values Flatten(Op& op) {
  const Value x = op.Movable(0);
  const int64_t given = op.Int("axis", 1);
  const int axis = given == x->rank() ? x->rank() : AxisIn(given, x->rank());
  const std::span<const Dim> sizes = *x->shape;
  return {op.Reshape(
      x, {op.symbols().Product(sizes.first(axis)), op.symbols().Product(sizes.subspan(axis))})};
}

Values Squeeze(Op& op) {
  const Value x = op.Movable(0);
  std::vector<int64_t> axes = op.IntsOrInput("axes", 1);
  Need(!axes.empty() || !op.Has(1), Code::kAttribute, "its list of axes is empty");
  const bool drops_all_units = axes.empty();
  for (int axis = 0; drops_all_units && axis < x->rank(); ++axis) {
    if (ConstantSize(x->dim(axis)) == 1) axes.push_back(axis);
  }
  return {op.Squeeze(x, axes)};
}

Values Unsqueeze(Op& op) {
  Value x = op.Movable(0);
  std::vector<int64_t> axes = op.IntsOrInput("axes", 1);
  for (int64_t& axis : axes) axis = AxisIn(axis, x->rank() + static_cast<int>(axes.size()));
  std::ranges::sort(axes);
  Need(std::ranges::adjacent_find(axes) == axes.end(), kMalformed);
  for (const int64_t axis : axes) x = op.ExpandDims(x, axis);
  return {x};
}

Values Transpose(Op& op) {
  const Value x = op.Numbers(0);
  const Axes plain = ir::IdentityPermutation(x->rank());
  const std::vector<int64_t> axes = op.Ints("perm", {plain.rbegin(), plain.rend()});
  Need(std::ranges::is_permutation(axes, plain), kMalformed);
  return {op.g.Transpose(x, {axes.begin(), axes.end()})};
}

Values Concat(Op& op) {
  Values parts;
  for (size_t i = 0; i < op.node.inputs.size(); ++i) {
    parts.push_back(op.Numbers(i));
    Need(parts[i]->rank() == parts[0]->rank(), kMalformed);
  }
  const int axis = AxisIn(op.Int("axis", 0), parts.at(0)->rank());
  // ONNX Runtime lets an empty part have any sizes.
  Values filled = parts;
  std::erase_if(filled, [&](Value part) { return part->dim(axis) == 0; });
  return {op.Concat(filled.empty() ? parts : filled, axis)};
}

Values Split(Op& op) {
  const Value x = op.Numbers(0);
  const int axis = AxisIn(op.Int("axis", 0), x->rank());
  const int count = static_cast<int>(op.node.outputs.size());
  const std::vector<int64_t> listed = op.Ints("split");
  const bool may_be_uneven = op.Find<int64_t>("num_outputs") != nullptr;
  Value sizes = op.Has(1) ? op.Indices(1) : Value();
  if (!listed.empty()) sizes = op.g.Integers({listed.begin(), listed.end()});
  if (!sizes && may_be_uneven && op.symbols().FloorMod(x->dim(axis), count) != 0) {
    Shape parts(count, op.symbols().FloorDiv(op.symbols().Add(x->dim(axis), count - 1), count));
    parts.back() = op.symbols().Subtract(x->dim(axis), op.symbols().Multiply(parts[0], count - 1));
    Need(parts.back().known, kInvolvedShape);
    sizes = op.g.Integers(parts);
  }
  if (!sizes) return op.Split(x, axis, count);
  return ir::OutputsOf(
      op.g.Add(schema::Layout{LayoutKind::kSplitV}, {x, sizes, op.g.Integer(axis)}, count));
}

// Exporters write "to the end" as the greatest int32 or int64.
bool IsBeyondAnyAxis(const Dim& bound) { return bound.is_constant() && bound.offset >= INT32_MAX; }

// A slice's bound as a place from 0 to `size`, if it is sure which way it is clamped.
Dim PlaceOf(Op& op, const Dim& bound, const Dim& size) {
  if (IsBeyondAnyAxis(bound)) return size;
  if (bound.is_constant() && bound.offset <= -INT32_MAX) return 0;
  const Dim place = op.AtMost(0, bound)    ? bound
                    : op.AtMost(bound, -1) ? op.symbols().Add(size, bound)
                                           : Dim::Unknown();
  if (op.AtMost(0, place) && op.AtMost(place, size)) return place;
  return op.AtMost(size, place) ? size : op.AtMost(place, 0) ? 0 : Dim::Unknown();
}

Value SliceAlong(Op& op, Value x, int axis, Value start, Value end, int64_t step) {
  const Dim size = x->dim(axis);
  if (step == 1) {
    const Dim first = PlaceOf(op, KnownAs(start), size), last = PlaceOf(op, KnownAs(end), size);
    if (op.AtMost(first, last)) return op.Slice(x, axis, first, op.symbols().Subtract(last, first));
  }
  // Backwards, ONNX differs from Python in two ways. A start before the axis means its first
  // element. And to ONNX Runtime an end that is the greatest integer means "to the beginning".
  if (step < 0) {
    Need(KnownAs(start).is_constant() && KnownAs(end).is_constant(), Code::kUnknownShape,
         "it runs backwards between bounds that are not constant");
    if (KnownAs(start).offset < -1 && size != 0)
      start = op.g.Canonical(op.Of(IntegerKind::kMaximum, start, op.symbols().Subtract(0, size)));
    if (KnownAs(end) == INT32_MAX || KnownAs(end) == INT64_MAX) end = op.g.Integer(INT64_MIN);
  }
  const auto along_axis = [&](Value own, int64_t others) {
    Values all(axis + 1, op.g.Integer(others));
    all[axis] = own;
    return Packed(op, all);
  };
  const int64_t before = (int64_t{1} << axis) - 1;
  return op.g.Add(schema::StridedSlice{before, before},
                  {x, along_axis(start, 0), along_axis(end, 0), along_axis(op.g.Integer(step), 1)});
}

Values Slice(Op& op) {
  Value x = ir::IsFixed(op.In(0)) ? op.In(0) : op.Numbers(0);
  const Values starts = op.Scalars(1), ends = op.Scalars(2);
  const Axes first_axes = ir::IdentityPermutation(static_cast<int>(starts.size()));
  const std::vector<int64_t> axes =
      op.Has(3) ? op.ConstantIntegers(3)
                : std::vector<int64_t>(first_axes.begin(), first_axes.end());
  const std::vector<int64_t> steps =
      op.Has(4) ? op.ConstantIntegers(4) : std::vector<int64_t>(starts.size(), 1);
  Need(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      kMalformed);
  std::set<int> sliced;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = AxisIn(axes[i], x->rank());
    Need(steps[i] != 0 && sliced.insert(axis).second, kMalformed);
    x = SliceAlong(op, x, axis, starts[i], ends[i],
                   std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX));
  }
  return {x};
}

// Either side may have the 1.
Values Expand(Op& op) {
  const Value x = op.Numbers(0);
  Values sizes = op.Scalars(1);
  while (std::ssize(sizes) < x->rank()) sizes.insert(sizes.begin(), op.g.Integer(1));
  for (int back = 1; back <= x->rank(); ++back) {
    Value& size = sizes.end()[-back];
    const Dim own = x->dim(-back), asked = KnownAs(size);
    if (own == 1 || Same(own, asked) || (asked.is_constant() && asked != 1)) continue;
    const Dim both = own.is_constant() ? Dim::Unknown() : op.symbols().Broadcast(own, asked);
    if (asked == 1 || both.known) {
      size = op.g.Integer(asked == 1 ? own : both);
    } else if (own.is_constant()) {
      size = op.g.Integer(own);
    } else {
      size = op.Choose(op.Of(IntegerKind::kEqual, size, 1), op.g.Integer(own), size);
    }
  }
  return {op.g.Apply(LayoutKind::kBroadcastTo, {x, Packed(op, sizes)})};
}

Values Tile(Op& op) {
  Need(std::ssize(op.Scalars(1)) == op.In(0)->rank(), kMalformed);
  return {op.g.Apply(LayoutKind::kTile, {op.Numbers(0), op.Indices(1)})};
}

Values ConstantOfShape(Op& op) {
  const auto* given = op.Find<schema::Constant>("value");
  Need(!given || Product(given->shape) == 1, kMalformed);
  const Value element = given ? op.g.Constant({given->dtype, {}, given->bytes}) : op.g.Scalar(0);
  const Values sizes = op.Scalars(0);
  const Dim count = sizes.size() == 1 ? KnownAs(sizes[0]) : Dim::Unknown();
  if (element->elements && count.is_constant() && count.offset >= 0 &&
      count.offset <= ir::kMaxFollowedElements)
    return {op.g.Integers(Shape(count.offset, KnownAs(element)), element->dtype)};
  return {op.g.Apply(LayoutKind::kFill, {Packed(op, sizes), compose::Widen(op.g, element)})};
}

// Where ONNX gives an empty range, the engine would fail.
Value CountFrom(Op& op, Value start, Value limit, Value delta) {
  const Dim step = KnownAs(delta);
  Need(step.is_constant() && step != 0, Code::kUnknownShape, "its step is not constant");
  if (step.offset < 0 || !op.AtMost(KnownAs(start), KnownAs(limit)))
    limit = op.Of(step.offset > 0 ? IntegerKind::kMaximum : IntegerKind::kMinimum, start, limit);
  return op.g.Apply(IntegerKind::kRange, {start, limit, delta});
}

// The integer that a float is, if it is a small constant or was cast from one.
Value WholeNumber(Op& op, Value x) {
  constexpr float kMostExact = 1 << 24;
  const std::optional<float> constant = ir::ScalarOf(x);
  if (constant && std::abs(*constant) <= kMostExact && *constant == std::floor(*constant))
    return op.g.Integer(static_cast<int64_t>(*constant));
  Need(ir::As<schema::Cast>(x) && IsIntegral(x.node->inputs[0]->dtype), Code::kRounding,
       "it may count in fractions");
  return op.g.Cast(x.node->inputs[0], DType::kInt64);
}

Values Count(Op& op) {
  op.Ignore({"stash_type"});
  const DType dtype = op.In(0)->dtype;
  Need(dtype == DType::kFloat || IsIntegral(dtype), kUnhandledType);
  const auto integer = [&](size_t index) {
    Need(op.In(index)->rank() <= 1, kMalformed);
    const Value scalar = op.In(index)->rank() == 0 ? op.In(index) : op.Squeeze(op.In(index), {0});
    return dtype == DType::kFloat ? WholeNumber(op, scalar) : scalar;
  };
  return {op.g.Cast(CountFrom(op, integer(0), integer(1), integer(2)), dtype)};
}

// For each place of the padded axis, the one that it copies.
Value PaddingSources(Op& op, std::string_view mode, const Dim& size, const Dim& before,
                     const Dim& after) {
  using enum IntegerKind;
  const Dim last = op.symbols().Add(size, -1), end = op.symbols().Add(size, after);
  Need(last.known && end.known, kInvolvedShape);
  const Value places = op.g.Range(op.symbols().Subtract(0, before), end, DType::kInt64);
  if (mode == "edge") return op.Of(kMinimum, op.Of(kMaximum, places, 0), last);
  if (mode == "wrap") return op.Of(kFloorMod, places, size);
  Need(mode == "reflect", Code::kAttribute, "we lack its mode");
  const Value period = op.Of(kMaximum, op.g.Integer(op.symbols().Multiply(last, 2)), 1);
  const Value phase = op.Of(kFloorMod, places, period);
  return op.Of(kMinimum, phase, op.Of(kSub, period, phase));
}

Values Pad(Op& op) {
  Value x = op.Numbers(0);
  const int rank = x->rank();
  const Axes all = ir::IdentityPermutation(rank);
  const std::vector<int64_t> axes =
      op.Has(3) ? op.ConstantIntegers(3) : std::vector<int64_t>(all.begin(), all.end());
  const Values amounts = op.Scalars(1);
  Need(amounts.size() == 2 * axes.size(), kMalformed);
  Shape before(rank), after(rank), pairs, padded;
  for (size_t i = 0; i < axes.size(); ++i) {
    before[AxisIn(axes[i], rank)] = KnownAs(amounts[i]);
    after[AxisIn(axes[i], rank)] = KnownAs(amounts[i + axes.size()]);
  }
  for (int axis = 0; axis < rank; ++axis) {
    // A negative amount crops.
    const auto split = [&](Dim& amount) {
      const Dim cropped = op.symbols().AtLeastZero(op.symbols().Subtract(0, amount));
      if (op.AtMost(0, amount)) return Dim(0);
      amount = op.symbols().AtLeastZero(amount);
      Need(amount.known && cropped.known, Code::kUnknownShape,
           "its amounts do not follow from sizes");
      return cropped;
    };
    const Dim first = split(before[axis]);
    const Dim kept =
        op.symbols().Subtract(x->dim(axis), op.symbols().Add(first, split(after[axis])));
    Need(kept.known && (!kept.is_constant() || kept.offset >= 0), kInvolvedShape);
    x = op.Slice(x, axis, first, kept);
    pairs.insert(pairs.end(), {before[axis], after[axis]});
    padded.push_back(op.symbols().Add(x->dim(axis), op.symbols().Add(before[axis], after[axis])));
  }
  const std::string_view mode = op.Text("mode", "constant");
  const Value fill = op.Has(2) ? op.Numbers(2) : Value();
  if (mode != "constant") {
    for (int axis = 0; axis < rank; ++axis) {
      if (before[axis] != 0 || after[axis] != 0)
        x = op.Gather(x, PaddingSources(op, mode, x->dim(axis), before[axis], after[axis]), axis);
    }
    return {x};
  }
  if (!fill || ir::ScalarOf(op.g.Reshape(fill, {})) == 0) {
    const Value matrix = op.g.Canonical(op.Reshape(op.g.Integers(pairs), {rank, 2}));
    return {op.g.Apply(LayoutKind::kPad, {x, matrix})};
  }
  Need(std::ranges::all_of(padded, &Dim::known), kInvolvedShape);
  const Value canvas = op.g.BroadcastTo(op.Reshape(fill, {}), padded);
  return {op.g.Add(schema::Update{}, {canvas, x, op.g.Integers(before)})};
}

Values DepthToSpace(Op& op) {
  const Value x = op.Numbers(0);
  const int64_t block = op.Int("blocksize", 0);
  Need(x->rank() == 4 && block > 0 && block < 1 << 16, kMalformed);
  const Dim n = x->dim(0), c = op.symbols().FloorDiv(x->dim(1), block * block), h = x->dim(2),
            w = x->dim(3);
  const std::string_view mode = op.Text("mode", "DCR");
  Need(mode == "DCR" || mode == "CRD", Code::kAttribute, "we lack its mode");
  const Value moved =
      mode == "DCR" ? op.g.Transpose(op.Reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2})
                    : op.g.Transpose(op.Reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return {
      op.Reshape(moved, {n, c, op.symbols().Multiply(h, block), op.symbols().Multiply(w, block)})};
}

Values SpaceToDepth(Op& op) {
  const Value x = op.Numbers(0);
  const int64_t block = op.Int("blocksize", 0);
  Need(x->rank() == 4 && block > 0 && block < 1 << 16, kMalformed);
  Need(op.Text("mode", "DCR") == "DCR", Code::kAttribute, "we lack its mode");
  const Dim n = x->dim(0), c = x->dim(1);
  const Dim h = op.symbols().FloorDiv(x->dim(2), block),
            w = op.symbols().FloorDiv(x->dim(3), block);
  const Value moved = op.g.Transpose(op.Reshape(x, {n, c, h, block, w, block}), {0, 3, 5, 1, 2, 4});
  return {op.Reshape(moved, {n, op.symbols().Multiply(c, block * block), h, w})};
}

constexpr TableRow kMovingOps[] = {
    {"Concat", Concat},
    {"ConstantOfShape", ConstantOfShape},
    {"DepthToSpace", DepthToSpace},
    {"Expand", Expand},
    {"Flatten", Flatten},
    {"Identity", Identity},
    {"Pad", Pad},
    {"Range", Count},
    {"Reshape", Reshape},
    {"Shape", ShapeOf},
    {"Size", ElementCount},
    {"Slice", Slice},
    {"SpaceToDepth", SpaceToDepth},
    {"Split", Split},
    {"Squeeze", Squeeze},
    {"Tile", Tile},
    {"Transpose", Transpose},
    {"Unsqueeze", Unsqueeze},
};

}  // namespace

Table MovingOps() { return kMovingOps; }

}  // namespace zentf::onnx
