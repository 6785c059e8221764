#include "onnxruntime_plugin/lowering/op.h"

#include <algorithm>

#include "engine/ir/ops.h"

namespace zentf::onnx {

Value Op::In(size_t index) {
  Need(Has(index), Code::kMalformed, "it lacks an input");
  inputs_read_.insert(index);
  return lowering.ValueOf(*node.inputs[index]);
}

void Op::AssumeRank(size_t index, int rank) {
  if (Has(index)) lowering.AssumeRank(*node.inputs[index], rank);
}

Value Op::Sums(size_t index) {
  const Value sums = Has(index) ? lowering.SumsIn(*node.inputs[index]) : Value();
  if (sums) inputs_read_.insert(index);
  return sums;
}

Value Op::Floats(size_t index) {
  Need(IsFloating(In(index)->dtype), kUnhandledType);
  return Numbers(index);
}

Value Op::Packable(size_t index) {
  Need(IsFloating(In(index)->dtype), kUnhandledType);
  return compose::WidenUnlessWeight(g, In(index));
}

Value Op::Movable(size_t index) {
  const Value wide = compose::Unrounded(In(index));
  return wide ? wide : In(index);
}

Value Op::Indices(size_t index) {
  Need(IsIntegral(In(index)->dtype), kUnhandledType);
  return In(index);
}

std::vector<int64_t> Op::ConstantIntegers(size_t index) {
  if (const auto integers = ir::IntegersOf(In(index))) return *integers;
  throw Refusal(Code::kUnknownShape, "its axes or sizes are not constant");
}

std::vector<float> Op::ConstantFloats(size_t index) {
  const DType dtype = In(index)->dtype;
  const std::optional<schema::Constant>& constant = node.inputs[index]->elements;
  if (!constant) throw Refusal(Code::kUnknownShape, "its parameters are not constant");
  Need(dtype == DType::kFloat, kUnhandledType);
  std::vector<float> floats(Product(constant->shape));
  std::ranges::copy(constant->bytes, reinterpret_cast<char*>(floats.data()));
  return floats;
}

Values Op::Scalars(size_t index) {
  const Value vector = g.Cast(Indices(index), DType::kInt64);
  const std::optional<std::vector<Dim>> elements = ir::ElementsOf(vector);
  if (!elements || vector->rank() != 1) throw Refusal(kUnknownRank);
  Values scalars;
  for (const Dim& each : *elements)
    scalars.push_back(each.known ? g.Integer(each) : Item(vector, 0, std::ssize(scalars)));
  return scalars;
}

int64_t Op::Int(std::string_view name, int64_t fallback) {
  const auto* value = Find<int64_t>(name);
  return value != nullptr ? *value : fallback;
}

float Op::Float(std::string_view name, float fallback) {
  const auto* value = Find<float>(name);
  return value != nullptr ? *value : fallback;
}

std::string_view Op::Text(std::string_view name, std::string_view fallback) {
  const auto* value = Find<std::string>(name);
  return value != nullptr ? *value : fallback;
}

std::vector<int64_t> Op::Ints(std::string_view name, const std::vector<int64_t>& fallback) {
  const auto* value = Find<std::vector<int64_t>>(name);
  return value != nullptr && !value->empty() ? *value : fallback;
}

std::vector<int64_t> Op::IntsOrInput(std::string_view name, size_t index) {
  return Has(index) ? ConstantIntegers(index) : Ints(name);
}

void Op::Ignore(std::initializer_list<std::string_view> names) {
  for (const auto& [name, value] : node.attributes) {
    if (std::ranges::count(names, name) > 0) attributes_read_.insert(&value);
  }
}

void Op::NeedAllRead() const {
  for (const auto& [name, value] : node.attributes) {
    if (!attributes_read_.contains(&value))
      throw Refusal(Code::kAttribute, StrCat("we do not handle its attribute ", name));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (Has(i) && !inputs_read_.contains(i))
      throw Refusal(Code::kAttribute, StrCat("we do not handle its input ", i));
  }
}

bool Op::Wants(size_t output) const {
  return output < node.outputs.size() && node.outputs[output] != nullptr &&
         node.outputs[output]->is_read;
}

DType Op::TypeOfOutput(size_t output) const {
  Need(output < node.outputs.size() && node.outputs[output] != nullptr, kMalformed);
  if (const std::optional<DType> dtype = node.outputs[output]->dtype) return *dtype;
  throw Refusal(kUnhandledType);
}

Value Op::Of(IntegerKind kind, Value a, const Dim& b) {
  return g.Apply(
      kind, {a, g.Cast(g.Integer(b, IsIntegral(a->dtype) ? a->dtype : DType::kInt64), a->dtype)});
}

// A comparison of floats then stays in one formula with the choice.
Value Op::Choose(Value condition, Value if_true, Value if_false) {
  const bool was_float =
      ir::As<schema::Cast>(condition) && condition.node->inputs[0]->dtype == DType::kFloat;
  if (was_float && if_true->dtype == DType::kFloat) condition = condition.node->inputs[0];
  return if_true->dtype == DType::kFloat
             ? Of(Opcode::kSelect, condition, if_true, if_false)
             : g.Apply(IntegerKind::kSelect, {condition, if_true, if_false});
}

Value Op::ExpandDims(Value x, int64_t axis) {
  return g.Apply(LayoutKind::kExpandDims, {x, g.Integer(axis)});
}

Value Op::Squeeze(Value x, std::vector<int64_t> axes) {
  return axes.empty() ? x : g.Add(schema::Squeeze{std::move(axes)}, {x});
}

Value Op::Concat(Values parts, int axis) {
  if (parts.size() == 1) return parts[0];
  parts.push_back(g.Integer(axis));
  return g.Apply(LayoutKind::kConcat, std::move(parts));
}

Values Op::Split(Value x, int axis, int parts) {
  return ir::OutputsOf(g.Add(schema::Layout{LayoutKind::kSplit}, {g.Integer(axis), x}, parts));
}

Value Op::MoveAxis(Value x, int from, int to) {
  Axes axes = ir::IdentityPermutation(x->rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return g.Transpose(x, axes);
}

Value Op::Gather(Value x, Value indices, int axis) {
  return g.Apply(LayoutKind::kGather, {x, indices, g.Integer(axis)});
}

// The rules know a StridedSlice best, but only a Slice has a size that follows from symbols.
Value Op::Slice(Value x, int axis, const Dim& begin, const Dim& length) {
  const Dim size = x->dim(axis);
  if (begin == 0 && Same(length, size)) return x;
  const auto along_axis = [&](const Dim& own, int64_t others) {
    Shape all(x->rank(), others);
    all[axis] = own;
    return g.Integers(all);
  };
  const Dim end = symbols().Add(begin, length);
  if (!begin.is_constant() || !end.is_constant() || !size.is_constant() || end.offset > size.offset)
    return g.Apply(LayoutKind::kSlice, {x, along_axis(begin, 0), along_axis(length, -1)});
  const int64_t whole = (int64_t{1} << x->rank()) - 1 - (int64_t{1} << axis);
  return g.Add(schema::StridedSlice{whole, whole},
               {x, along_axis(begin, 0), along_axis(end, 0), along_axis(1, 1)});
}

Value Op::Item(Value x, int axis, int64_t index) {
  const int64_t own = int64_t{1} << axis;
  Shape place(axis + 1, 0);
  place[axis] = index;
  return g.Add(schema::StridedSlice{own - 1, own - 1, 0, 0, own},
               {x, g.Integers(place), g.Integers(place), g.Integers(Shape(axis + 1, 1))});
}

Value Op::Reshape(Value x, const Shape& sizes) {
  Need(std::ranges::all_of(sizes, &Dim::known), kInvolvedShape);
  return g.Apply(LayoutKind::kReshape, {x, g.Integers(sizes)});
}

void Op::NeedEnabled(Feature feature) const {
  Need(g.Enabled(feature), Code::kDisabled, "ZENTF_DISABLE has turned it off");
}

int AxisIn(int64_t axis, int rank) {
  Need(axis >= -rank && axis < rank, Code::kMalformed, "an axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dim KnownAs(Value scalar) {
  return scalar->elements && scalar->elements->size() == 1 ? scalar->elements->front()
                                                           : Dim::Unknown();
}

int64_t ConstantSize(const Dim& dim) {
  Need(dim.is_constant(), Code::kUnknownShape, "a size that we must know is open");
  return dim.offset;
}

}  // namespace zentf::onnx
