#include "engine/ir/cut.h"

#include <algorithm>

#include "engine/ir/match.h"

namespace zentf::ir {
namespace {

std::optional<Cut> CutBySubscript(Symbols& symbols, const schema::StridedSlice& masks,
                                  Value value) {
  const Values& inputs = value.node->inputs;
  const Value source = inputs[0];
  const auto begins = IntegersOf(inputs[1]);
  const auto strides = IntegersOf(inputs[3]);
  if (!begins || !strides || masks.new_axis_mask != 0 ||
      std::ranges::count(*strides, 1) != std::ssize(*strides)) {
    return std::nullopt;
  }
  std::optional<Cut> cut;
  int axis = 0;
  for (size_t i = 0; i < begins->size(); ++i, ++axis) {
    const auto in = [&](int64_t mask) { return (mask >> i & 1) != 0; };
    if (in(masks.ellipsis_mask)) {
      axis += source->rank() - static_cast<int>(begins->size());
      continue;
    }
    const bool drops = in(masks.shrink_axis_mask);
    const Dim size = drops ? 1 : value->dim(axis - (cut && cut->drops_axis ? 1 : 0));
    if (!drops && size == source->dim(axis)) continue;
    if (cut || size == 0) return std::nullopt;
    const int64_t begin = !drops && in(masks.begin_mask) ? 0 : (*begins)[i];
    const Dim first = begin < 0 ? symbols.Add(source->dim(axis), begin) : begin;
    if (!symbols.IsSize(first)) return std::nullopt;
    cut = {source, axis, first, size, drops};
  }
  return cut;
}

}  // namespace

std::optional<Cut> CutOf(Function& function, Value value) {
  const Node& node = *value.node;
  if (!value->shape || node.owns_dims) return std::nullopt;
  if (const auto* slice = As<schema::StridedSlice>(node))
    return CutBySubscript(function.symbols(), *slice, value);
  const Dim count = std::ssize(node.outputs);
  if (const auto* unpack = As<schema::Unpack>(node)) {
    const Value source = node.inputs[0];
    const auto axis = static_cast<int>(unpack->axis + (unpack->axis < 0 ? source->rank() : 0));
    if (source->dim(axis) == count) return Cut{source, axis, value.port, 1, true};
  }
  if (Is(node, LayoutKind::kSplit)) {
    const Value source = node.inputs[1];
    const std::optional<int> axis = AxisOf(node.inputs[0], source->rank());
    const Dim size = axis ? value->dim(*axis) : Dim::Unknown();
    if (axis && function.symbols().Multiply(size, count) == source->dim(*axis))
      return Cut{source, *axis, function.symbols().Multiply(size, value.port), size};
  }
  return std::nullopt;
}

int StackAxis(Value value) {
  const auto* pack = As<schema::Pack>(value);
  const Values& parts = value.node->inputs;
  if (!pack || !value->shape || value->elements ||
      !std::ranges::all_of(parts, [&](Value part) { return SameShape(part, parts[0]); })) {
    return -1;
  }
  return static_cast<int>(pack->axis + (pack->axis < 0 ? value->rank() : 0));
}

}  // namespace zentf::ir
