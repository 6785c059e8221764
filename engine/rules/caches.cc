// Libraries stack a key/value cache into one tensor, and at each token take it apart, update the
// pieces and stack them again. These rules make each piece a variable of the loop, so that it is
// updated where it lies and nothing is stacked.
#include <algorithm>

#include "engine/ir/cut.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

Value PartOfConcat(Builder& builder, const Cut& cut) {
  const Values* inputs = Match(cut.source, LayoutKind::kConcat);
  if (!inputs || cut.drops_axis || AxisOf(inputs->back(), cut.source->rank()) != cut.axis)
    return {};
  Value found;
  Dim begin = 0;
  for (const Value part : std::span(*inputs).first(inputs->size() - 1)) {
    Shape expected = *cut.source->shape;
    expected.at(cut.axis) = part->dim(cut.axis);
    if (part->shape != expected) return {};
    if (Same(begin, cut.begin) && part->dim(cut.axis) == cut.size) found = part;
    begin = builder.symbols().Add(begin, part->dim(cut.axis));
  }
  return found;
}

// The cut, if it can be had from the tensors that its source was put together from.
Value FromParts(Builder& builder, const Cut& cut) {
  const int axis = StackAxis(cut.source);
  if (axis < 0) return PartOfConcat(builder, cut);
  const Values& parts = cut.source.node->inputs;
  if (axis == cut.axis) {
    const bool picks =
        cut.drops_axis && cut.begin.is_constant() && cut.begin.offset < std::ssize(parts);
    return picks ? parts[cut.begin.offset] : Value();
  }
  Values pieces;
  for (const Value part : parts) {
    Cut inner = cut;
    inner.source = part;
    inner.axis -= cut.axis > axis ? 1 : 0;
    pieces.push_back(FromParts(builder, inner));
    if (!pieces.back()) return {};
  }
  return builder.Add(schema::Pack{axis - (cut.drops_axis && cut.axis < axis ? 1 : 0)}, pieces);
}

// A variable that is stacked at the end of an iteration, and only ever taken apart.
bool SplitStack(Builder& builder, Node& loop, int port, Value state, Value next) {
  const int axis = StackAxis(next);
  const auto takes_apart = [&](Node* user) {
    const std::optional<Cut> cut =
        user->outputs.empty() ? std::nullopt : CutOf(builder, user->output());
    return cut && cut->source == state && cut->axis == axis && cut->drops_axis;
  };
  if (axis < 0 || !std::ranges::all_of(state->users, takes_apart)) return false;
  const Values parts = next.node->inputs;
  Node* firsts =
      builder.Add(schema::Unpack{axis}, {loop.inputs[port]}, static_cast<int>(parts.size())).node;
  Values inside, after;
  for (int i = 0; i < std::ssize(parts); ++i) {
    const int added = builder.AddState(loop, firsts->output(i), parts[i]);
    inside.push_back(state.node->output(added));
    after.push_back(loop.output(added));
  }
  builder.RetireState(loop, port, builder.Add(schema::Pack{axis}, inside),
                      builder.Add(schema::Pack{axis}, after));
  return true;
}

// The same for a stack of one, which is a view.
bool UnwrapView(Builder& builder, Node& loop, int port, Value state, Value next) {
  if (!IsView(builder, *next.node)) return false;
  const Value inner = next.node->inputs[0];
  const auto views = [&](Node* user) { return IsView(builder, *user) && user->inputs[0] == state; };
  const auto is_outer = [&](const Dim& dim) {
    return dim == 1 || std::ranges::count(*state->shape, dim) > 0;
  };
  if (inner->rank() >= state->rank() || !std::ranges::all_of(*inner->shape, is_outer) ||
      !std::ranges::all_of(state->users, views)) {
    return false;
  }
  const Shape shape = *state->shape;
  const int added =
      builder.AddState(loop, builder.Reshape(loop.inputs[port], *inner->shape), inner);
  builder.RetireState(loop, port, builder.Reshape(state.node->output(added), shape),
                      builder.Reshape(loop.output(added), shape));
  return true;
}

}  // namespace

// Stack(a, b)[0] -> a, and Concat(a, b)[:len(a)] -> a
Value SimplifyCut(Builder& builder, Node& node) {
  for (int port = 0; port < std::ssize(node.outputs); ++port) {
    const std::optional<Cut> cut = CutOf(builder, node.output(port));
    const Value part = cut && node.attached ? FromParts(builder, *cut) : Value();
    if (part) builder.Replace(node.output(port), part);
  }
  return {};
}

// Update(x, y) -> y if it covers x, and Update(Stack(a, b), Stack(c, d)) -> Stack(Update(a, c),
// ...)
Value SimplifyUpdate(Builder& builder, Node& node) {
  if (!As<schema::Update>(node)) return {};
  const Value target = node.inputs[0];
  const Value update = node.inputs[1];
  const Value starts = node.inputs[2];
  if (!target->shape || starts->shape != Shape{target->rank()}) return {};
  if (SameShape(target, update)) return update;
  const int axis = StackAxis(target);
  if (axis < 0 || StackAxis(update) != axis || target->dim(axis) != update->dim(axis)) return {};
  std::vector<Dim> others;
  for (int each = 0; each < target->rank(); ++each) {
    if (each != axis) others.emplace_back(each);
  }
  const Value inner =
      builder.Apply(LayoutKind::kGather, {starts, builder.Integers(others), builder.Integer(0)});
  Values parts;
  for (size_t i = 0; i < target.node->inputs.size(); ++i)
    parts.push_back(
        builder.Add(schema::Update{}, {target.node->inputs[i], update.node->inputs[i], inner}));
  return builder.Add(schema::Pack{axis}, parts);
}

Value SplitState(Builder& builder, Node& node) {
  if (!As<schema::Loop>(node)) return {};
  for (int port = 0, count = static_cast<int>(node.outputs.size()); port < count && node.attached;
       ++port) {
    const Value state = node.bodies[0]->state->output(port);
    const Value first = LoopOperandsOf(node).first[port], next = LoopOperandsOf(node).next[port];
    if (state->users.empty() || !SameShape(state, first) || !SameShape(state, next)) continue;
    if (!SplitStack(builder, node, port, state, next)) UnwrapView(builder, node, port, state, next);
  }
  return {};
}

}  // namespace zentf::rules
