#include "engine/rules/padding/row_wise.h"

#include <algorithm>

#include "engine/rules/padding/bounds.h"

namespace zentf::rules {
namespace {

using namespace ir;
using Readings = std::vector<Reading>;

bool IsLoneSymbol(const Dim& dim) {
  return dim.factor == 1 && dim.offset == 0 && dim.symbols[1] == 0;
}

// Adding a mask to a tensor gives its sizes new symbols, since either could have been 1. Such sizes
// are nearly always equal, so the rule guesses that they are, and FindRows checks it at each call.
bool SeemEqual(const Dim& a, const Dim& b) {
  const auto may_be_guessed = [](const Dim& dim) {
    return IsLoneSymbol(dim) || (dim.is_constant() && dim != 1);
  };
  return Same(a, b) ||
         ((IsLoneSymbol(a) || IsLoneSymbol(b)) && may_be_guessed(a) && may_be_guessed(b));
}

// With rows of one size, the same examples imply the same positions, and the other way round. But
// a Reshape may well cut texts into windows, so only a size that is some tensor's is worth a guess.
bool ReshapesWithinRows(const Symbols& symbols, Value input, Value result) {
  if (!HasRows(input) || RowSize(input) != RowSize(result)) return false;
  if (Same(input->dim(0), result->dim(0)) || Same(input->dim(1), result->dim(1))) return true;
  const auto is_size_of_tensor = [&](const Dim& dim) {
    const Symbol::Kind kind = symbols[dim.symbols[0]].kind;
    return kind == Symbol::Kind::kAxis || kind == Symbol::Kind::kBroadcast;
  };
  const std::span sizes = std::span(*result->shape).first(2);
  return std::ranges::all_of(sizes, IsLoneSymbol) && std::ranges::any_of(sizes, is_size_of_tensor);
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

// Whether the node is a Reshape whose only new size is the one that it works out for a -1.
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
    return first_if(ReshapesWithinRows(builder.symbols(), inputs[0], result));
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
