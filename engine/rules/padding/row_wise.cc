#include "engine/rules/padding/row_wise.h"

#include <algorithm>

#include "engine/rules/padding/bounds.h"

namespace zentf::rules {
namespace {

using namespace ir;
using Readings = std::vector<Reading>;

// Sizes that are not provably equal mostly are, when one has been broadcast against a mask's, or
// worked out for a -1. FindRows checks them.
bool SeemEqual(const Dim& a, const Dim& b) {
  const auto is_plain = [](const Dim& dim) {
    return dim.factor == 1 && dim.offset == 0 && dim.symbols[1] == 0;
  };
  return Same(a, b) || (a != 1 && b != 1 && (is_plain(a) || is_plain(b)) &&
                        (is_plain(a) || a.is_constant()) && (is_plain(b) || b.is_constant()));
}

std::optional<Readings> OfBroadcasting(const Node& node, Value result) {
  Readings readings;
  for (const Value input : node.inputs) {
    const int missing = result->rank() - input->rank();
    if (!input->shape || missing < 0) return std::nullopt;
    const auto spans = [&](int axis) { return axis >= missing && input->dim(axis - missing) != 1; };
    readings.push_back(missing == 0 && HaveSameRows(input, result) ? Reading::kSameRow
                       : spans(0) || spans(1)                      ? Reading::kRepeated
                                                                   : Reading::kAsAWhole);
  }
  return readings;
}

bool CanPackQueries(const Node& node, Value result) {
  schema::Attention packed = *As<schema::Attention>(node);
  const bool is_packed = std::exchange(packed.packs_queries, true);
  return !is_packed && packed.IsSound() && node.inputs[0]->rank() == result->rank();
}

bool LeavesFirstAxesWhole(const schema::StridedSlice& slice, const Node& node) {
  const auto strides = IntegersOf(node.inputs[3]);
  if (!strides || strides->empty()) return false;
  if (slice.ellipsis_mask == 1) return std::ssize(*strides) < node.inputs[0]->rank();
  const int64_t others = slice.ellipsis_mask | slice.new_axis_mask | slice.shrink_axis_mask;
  return strides->size() >= 2 && (*strides)[0] == 1 && (*strides)[1] == 1 &&
         (slice.begin_mask & slice.end_mask & ~others & 3) == 3;
}

// A Reshape to [examples, -1, ...]. If its examples and its rows' size are its input's, so is the
// -1.
bool WorksOutOneSize(const Node& node) {
  if (!Is(node, LayoutKind::kReshape) || !node.inputs[1]->elements) return false;
  const std::vector<Dim>& sizes = *node.inputs[1]->elements;
  const Shape shape = node.outputs[0].shape.value_or(Shape());
  return std::ranges::equal(
      sizes, shape, [](const Dim& size, const Dim& dim) { return size == -1 || Same(size, dim); });
}

// Of a node that is not elementwise: the inputs that it reads by rows. Empty if it mixes them.
Range RowInputsOf(Builder& builder, const Node& node, Value result) {
  const Values& inputs = node.inputs;
  const auto within_row = [](int64_t axis, Value tensor) {
    return axis + (axis < 0 ? tensor->rank() : 0) >= 2;
  };
  const auto names_axis_within_row = [&](Value axis) {
    return AxisOf(axis, result->rank()).value_or(0) >= 2;
  };
  const auto first_if = [](bool holds) { return Range{0, holds ? 1 : 0}; };
  if (const auto* matmul = As<schema::MatMul>(node))
    return first_if(!matmul->transpose_a && IsFixed(inputs[1]) && inputs[1]->rank() == 2);
  if (const auto* norm = As<schema::Norm>(node))
    return first_if(within_row(norm->first_axis, result) && norm->epsilon >= 1e-30F);
  if (As<schema::Attention>(node)) return first_if(CanPackQueries(node, result));
  if (As<schema::Cast>(node)) return first_if(true);
  if (IsView(builder, node) || Is(node, LayoutKind::kReshape))
    return first_if(HasRows(inputs[0]) && RowSize(inputs[0]) == RowSize(result));
  if (const std::optional<Axes> axes = PermutationOf(node))
    return first_if((*axes)[0] == 0 && (*axes)[1] == 1);
  if (const auto* slice = As<schema::StridedSlice>(node))
    return first_if(LeavesFirstAxesWhole(*slice, node));
  if (const auto* unpack = As<schema::Unpack>(node))
    return first_if(within_row(unpack->axis, inputs[0]));
  if (Is(node, LayoutKind::kSplitV)) return first_if(names_axis_within_row(inputs[2]));
  if (Is(node, LayoutKind::kSplit) && names_axis_within_row(inputs[0])) return {1, 2};
  if (Is(node, LayoutKind::kConcat) && names_axis_within_row(inputs.back()))
    return {0, std::ssize(inputs) - 1};
  const auto* pack = As<schema::Pack>(node);
  return {0, pack && within_row(pack->axis, result) ? std::ssize(inputs) : 0};
}

}  // namespace

bool HasRows(Value value) {
  return IsFloating(value->dtype) && value->rank() >= 3 &&
         std::all_of(value->shape->begin() + 2, value->shape->end(),
                     [](const Dim& dim) { return dim.is_constant() && dim.offset > 0; });
}

bool HaveSameRows(Value a, Value b) {
  return HasRows(a) && HasRows(b) && SeemEqual(a->dim(0), b->dim(0)) &&
         SeemEqual(a->dim(1), b->dim(1));
}

int64_t RowSize(Value value) {
  Dims sizes;
  for (const Dim& dim : std::span(*value->shape).subspan(2)) sizes.push_back(dim.offset);
  return Product(sizes);
}

std::optional<Readings> ReadingsOf(Builder& builder, const Node& node) {
  if (!node.operation || node.outputs.empty()) return std::nullopt;
  if (node.owns_dims && !WorksOutOneSize(node)) return std::nullopt;
  const Value result = const_cast<Node&>(node).output();
  if (!std::ranges::all_of(OutputsOf(result), HasRows)) return std::nullopt;
  if (OpcodeOf(node)) return CanBoundFormula(node) ? OfBroadcasting(node, result) : std::nullopt;
  if (As<schema::Rotary>(node)) return OfBroadcasting(node, result);

  const Range by_rows = RowInputsOf(builder, node, result);
  if (by_rows.size() == 0) return std::nullopt;
  Readings readings(node.inputs.size(), Reading::kAsAWhole);
  for (int64_t i = by_rows.begin; i < by_rows.end; ++i) {
    if (!HaveSameRows(node.inputs[i], result)) return std::nullopt;
    readings[i] = Reading::kSameRow;
  }
  return readings;
}

bool MayLackKeys(const Node& node) {
  const auto* attention = As<schema::Attention>(node);
  if (!attention || attention->keys != schema::Attention::Keys::kAll) return false;
  schema::Attention lacking = *attention;
  lacking.keys = schema::Attention::Keys::kPacked;
  const auto spans_keys = [](Value mask) { return mask->rank() >= 1 && mask->dim(-1) != 1; };
  return lacking.IsSound() && HaveSameRows(node.inputs[1], node.inputs[2]) &&
         std::ranges::any_of(std::span(node.inputs).subspan(3, EpilogueInputs(attention->scores)),
                             spans_keys);
}

}  // namespace zentf::rules
