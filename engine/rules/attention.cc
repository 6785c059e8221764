// MatMul(g(Softmax(f(MatMul(q, k)))), v) -> Attention, with the transposes, the repeated heads and
// the cache around it. f and g are any formulas, so no spelling of a scale or a mask is special.
#include <algorithm>

#include "engine/rules/heads.h"
#include "engine/rules/masks.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// A tensor, and the transposition that brings it to [..., positions, features].
struct Arranged {
  Value value;
  Axes axes;

  Arranged(Builder& builder, Value operand, bool transposed)
      : value(operand), axes(IdentityPermutation(operand->rank())) {
    if (transposed) std::swap(axes.back(), axes[axes.size() - 2]);
    SkipTransposes();
    SkipUnitView(builder);
  }

  void SkipTransposes() {
    while (const std::optional<Axes> inner = PermutationOf(*value.node)) {
      axes = Compose(*inner, axes);
      value = value.node->inputs[0];
    }
  }

  // View(Transpose(x)) -> Transpose(View(x)), if the view only adds and drops axes of size 1.
  void SkipUnitView(Builder& builder) {
    const std::optional<Axes> viewed = UnitViewAxes(builder, *value.node);
    const Node* transpose = viewed ? value.node->inputs[0].node : nullptr;
    const std::optional<Axes> order = transpose ? PermutationOf(*transpose) : std::nullopt;
    if (!order) return;
    const Value source = transpose->inputs[0];
    // The source's first two axes stay first if they can, since they tell its rows; see padding/.
    const auto unit_count = static_cast<size_t>(std::ranges::count(*viewed, -1));
    Shape shape;
    Axes places, units;  // In `shape`: of the source's axes, and of those of size 1.
    const auto add_unit = [&] {
      units.push_back(static_cast<int32_t>(shape.size()));
      shape.emplace_back(1);
    };
    for (int axis = 0; axis < source->rank(); ++axis) {
      while (axis == 2 && units.size() < unit_count) add_unit();
      places.push_back(static_cast<int32_t>(shape.size()));
      if (source->dim(axis) != 1) {
        shape.push_back(source->dim(axis));
      } else if (units.size() < unit_count) {
        add_unit();
      }
    }
    while (units.size() < unit_count) add_unit();
    Axes inner;
    auto unit = units.begin();
    for (const int32_t axis : *viewed) inner.push_back(axis < 0 ? *unit++ : places[(*order)[axis]]);
    axes = Compose(inner, axes);
    value = builder.Reshape(source, shape);
  }

  // One head that is repeated for all of the query's needs no copies.
  void SkipBroadcast(const Arranged& query) {
    const Value once = Repeated(value);
    if (!once || once->rank() != value->rank()) return;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Dim size = value->dim(axes[i]);
      const bool covered = i + 2 < axes.size() && size == query.value->dim(query.axes[i]);
      if (once->dim(axes[i]) != size && !(covered && once->dim(axes[i]) == 1)) return;
    }
    value = once;
    SkipTransposes();
  }

  int positions_axis() const { return axes[axes.size() - 2]; }
  int heads_axis() const { return axes[axes.size() - 3]; }

  // Transpose(x) * constant -> Transpose(x * constant), where it joins the epilogue of a
  // projection. On the scores instead, it would come too late to keep them from overflowing.
  void SkipScale(Builder& builder) {
    const Values* product = SoleUser(value) ? Match(value, Opcode::kMul) : nullptr;
    if (!product) return;
    const int side = ScalarOf((*product)[0]) ? 0 : 1;
    const Value factor = (*product)[side];
    const Value rest = (*product)[1 - side];
    if (!ScalarOf(factor) || !PermutationOf(*rest.node) || rest->dtype != DType::kFloat) return;
    builder.SetContext(value.node->name, builder.scope());
    value = rest;
    SkipTransposes();
    value = builder.Apply(Opcode::kMul, {value, factor});
  }
};

// Matches the repetition of each head: a Tile or BroadcastTo along a new axis after the heads,
// which a view then merges with them. Gives how often, and sets `once` to the tensor before it.
int64_t MatchRepeats(Builder& builder, const Arranged& operand, Value& once) {
  if (operand.axes.size() < 3 || !IsView(builder, *operand.value.node)) return 0;
  const Value tiled = operand.value.node->inputs[0];
  if (!Is(*tiled.node, LayoutKind::kTile) && !Is(*tiled.node, LayoutKind::kBroadcastTo)) return 0;
  const Value source = tiled.node->inputs[0];
  const int heads = operand.heads_axis();
  const Dim repeats = tiled->dim(heads + 1);
  if (!repeats.is_constant() || repeats.offset > 1 << 16 ||
      tiled->rank() != operand.value->rank() + 1) {
    return 0;
  }
  Shape shape = *tiled->shape;
  shape[heads + 1] = 1;
  if (source->shape != shape) return 0;
  shape.erase(shape.begin() + heads + 1);
  Shape merged = shape;
  merged[heads] = builder.symbols().Multiply(shape[heads], repeats);
  if (operand.value->shape != merged) return 0;
  once = builder.Reshape(source, shape);
  return repeats.offset;
}

void SkipRepeats(Builder& builder, const Arranged& q, Arranged& k, Arranged& v,
                 schema::Attention& attention) {
  Value k_once, v_once;
  const int64_t repeats = MatchRepeats(builder, k, k_once);
  if (repeats < 1 || MatchRepeats(builder, v, v_once) != repeats) return;
  const Dim heads = q.value->dim(q.heads_axis());
  if (k.value->dim(k.heads_axis()) != heads || v.value->dim(v.heads_axis()) != heads) return;
  attention.kv_repeats = static_cast<int32_t>(repeats);
  k.value = k_once;
  v.value = v_once;
  k.SkipTransposes();
  v.SkipTransposes();
}

// The two parts of a concatenation along the positions.
const Values* MatchCache(const Arranged& operand) {
  const Values* parts = Match(operand.value, LayoutKind::kConcat);
  const int rank = operand.value->rank();
  const bool fits = parts && parts->size() == 3 && (*parts)[1]->rank() == rank &&
                    AxisOf((*parts)[2], rank) == operand.positions_axis();
  return fits ? parts : nullptr;
}

// Whether the value goes through a line of nodes to `reader`, and nowhere else.
bool FlowsOnlyTo(Value value, const Node& reader) {
  constexpr int kMaxSteps = 8;
  const Node* next = SoleUser(value);
  for (int step = 0; next && next != &reader && step < kMaxSteps; ++step) {
    const bool single = next->outputs.size() == 1 && next->outputs[0].users.size() == 1;
    next = single ? next->outputs[0].users[0] : nullptr;
  }
  return next == &reader;
}

Formula BuildFormula(Builder& builder, Value start, const Tail& tail, Values& inputs) {
  FormulaBuilder formula(start);
  int room = kMaxFormulaLength - static_cast<int>(tail.nodes.size());
  for (Node* node : tail.nodes) {
    for (const Value input : node->inputs) room -= InlineMask(builder, formula, input, room);
    formula.Append(*node);
  }
  inputs.insert(inputs.end(), formula.inputs().begin(), formula.inputs().end());
  return formula.Finish(tail.end);
}

}  // namespace

Value FuseAttention(Builder& builder, Node& node) {
  const auto* first = As<schema::MatMul>(node);
  const int rank = first ? node.outputs[0].rank() : -1;
  // Weights are better served by their packed forms.
  if (rank < 2 || IsFixed(node.inputs[1])) return {};
  if (Node* unfolded = rank >= 3 ? UnfoldHeads(builder, node) : nullptr) {
    return FuseAttention(builder, *unfolded);
  }
  const Tail scores = GrowTail(node.output(), true);
  Node* softmax = SoleUser(scores.end);
  if (!softmax || !As<schema::Softmax>(*softmax) || std::ssize(scores.nodes) >= kMaxFormulaLength) {
    return {};
  }
  const Tail weights = GrowTail(softmax->output(), true);
  Node* mix = SoleUser(weights.end);
  const auto* second = mix ? As<schema::MatMul>(*mix) : nullptr;
  if (!second || second->transpose_a || mix->inputs[0] != weights.end || mix->scope != node.scope ||
      IsFixed(mix->inputs[1])) {
    return {};
  }
  for (const Value operand : {node.inputs[0], node.inputs[1], mix->inputs[0], mix->inputs[1]}) {
    if (operand->rank() != rank) return {};
  }
  if (node.outputs[0].dim(-1) == 1) return {};  // A mask could then enlarge that axis.

  Arranged q(builder, node.inputs[0], first->transpose_a);
  Arranged k(builder, node.inputs[1], !first->transpose_b);
  Arranged v(builder, mix->inputs[1], second->transpose_b);
  q.SkipScale(builder);
  k.SkipScale(builder);
  builder.SetContext(node.name, node.scope);
  schema::Attention attention;
  attention.safe = As<schema::Softmax>(*softmax)->safe;
  SkipRepeats(builder, q, k, v, attention);
  for (Arranged* shared : {&k, &v}) {
    if (attention.kv_repeats == 1) shared->SkipBroadcast(q);
  }

  Values inputs = {q.value, k.value, v.value};
  const Values* keys = MatchCache(k);
  const Values* values = MatchCache(v);
  if (keys && values && FlowsOnlyTo(k.value, node) && FlowsOnlyTo(v.value, *mix) &&
      (*keys)[1]->dim(k.positions_axis()) == (*values)[1]->dim(v.positions_axis())) {
    attention.past = true;
    inputs = {q.value, (*keys)[1], (*values)[1], (*keys)[0], (*values)[0]};
  }
  attention.q_axes = q.axes;
  attention.k_axes = k.axes;
  attention.v_axes = v.axes;
  attention.scores = BuildFormula(builder, node.output(), scores, inputs);
  attention.weights = BuildFormula(builder, softmax->output(), weights, inputs);

  Value end = mix->output();
  Node* last = SoleUser(end);
  const std::optional<Axes> output_axes = last ? PermutationOf(*last) : std::nullopt;
  attention.output_axes = output_axes.value_or(IdentityPermutation(rank));
  if (output_axes) end = last->output();
  builder.Replace(end, builder.AddLike(attention, inputs, {end}).output());
  return {};
}

// Attention(q, Cast(k), Cast(v)) -> Attention(q, k, v). The casts would read all of a 16-bit cache
// for each token, however few of its keys are in use.
Value ReadNarrowCaches(Builder& builder, Node& node) {
  const auto* attention = As<schema::Attention>(node);
  for (size_t i = 1; attention && attention->MayReadNarrowCaches() && i <= 2; ++i) {
    const Value operand = node.inputs[i];
    Value wide = operand;
    while (IsView(builder, *wide.node)) wide = wide.node->inputs[0];
    if (!As<schema::Cast>(wide) || wide.node->scope != node.scope) continue;
    if (const Value cache = wide.node->inputs[0]; IsNarrowFloat(cache->dtype))
      builder.SetInput(node, i, builder.Reshape(cache, *operand->shape));
  }
  return {};
}

}  // namespace zentf::rules
