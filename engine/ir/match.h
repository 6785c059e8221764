// Questions that the rules ask about nodes and values.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "engine/ir/function.h"

namespace zentf::ir {

using LayoutKind = schema::Layout::Kind;
using IntegerKind = schema::Integer::Kind;
using ListKind = schema::List::Kind;
using Axes = std::vector<int32_t>;

template <typename Operation>
const Operation* As(const Node& node) {
  return node.operation ? std::get_if<Operation>(&*node.operation) : nullptr;
}
template <typename Operation>
const Operation* As(Value value) {
  return value ? As<Operation>(*value.node) : nullptr;
}

// The opcode of an elementwise node that has not been fused: its operands are its inputs.
std::optional<Opcode> OpcodeOf(const Node& node);
std::optional<Opcode> OpcodeOf(const schema::Elementwise& elementwise);

inline bool Is(const Node& node, Opcode opcode) { return OpcodeOf(node) == opcode; }
bool Is(const Node& node, LayoutKind kind);
bool Is(const Node& node, IntegerKind kind);
bool Is(const Node& node, ListKind kind);
bool Is(const Node& node, schema::Conv::Kind kind);

// An ordinary 1x1 convolution without strides or padding.
bool IsPointwise(const Node& node);

// All the outputs of the node that makes `value`.
Values OutputsOf(Value value);

// The inputs of the node that makes `value`, if it is of that kind.
template <typename Kind>
const Values* Match(Value value, Kind kind) {
  return value && Is(*value.node, kind) ? &value.node->inputs : nullptr;
}

// The other input of a node with two, in either order. Null unless `one` is one of them.
Value OtherInput(const Node& node, Value one);

// The node that reads `value`, if it does so once and no other does.
inline Node* SoleUser(Value value) { return value->users.size() == 1 ? value->users[0] : nullptr; }

inline bool IsFixed(Value value) { return value.node->origin != Origin::kData; }
inline bool SameShape(Value a, Value b) { return a->shape && a->shape == b->shape; }

// Whether broadcasting is sure to repeat the elements of `value` within `whole`.
bool IsSmaller(Value value, Value whole);

// The value of a constant without axes, if a float holds it exactly.
std::optional<float> ScalarOf(Value value);
// Also sees through Fill and BroadcastTo.
std::optional<float> UniformValueOf(Value value);

// What a Fill, a BroadcastTo or a Tile of axes of size 1 repeats. Otherwise null.
Value Repeated(Value value);

// The elements of an integer tensor, if all are constant.
std::optional<std::vector<int64_t>> IntegersOf(Value value);
std::optional<int64_t> IntegerOf(Value value);

// An axis of a tensor of `rank`, counted from the start, if the value is constant and in range.
std::optional<int> AxisOf(Value axis, int rank);

// The permutation of a Transpose, if it is constant and valid.
std::optional<Axes> PermutationOf(const Node& node);
Axes IdentityPermutation(int rank);
// Transposes by `first`, then by `second`.
Axes Compose(const Axes& first, const Axes& second);

// Whether the node is sure to give its first input's elements in their order, under another shape.
bool IsView(Function& function, const Node& node);

// For a view that only adds and drops axes of size 1: the input's axis for each of its own, or -1.
std::optional<Axes> UnitViewAxes(Function& function, const Node& node);

}  // namespace zentf::ir
