#include "engine/rules/heads.h"

#include <algorithm>

namespace zentf::rules {
namespace {

using namespace ir;

struct Folding {
  Shape shape;  // Of the scores, unfolded.
  int axis;     // It and the next are merged.
};

// The last way in which `folded` merges two axes of `shape`, of which neither is that of the keys.
std::optional<Folding> FoldingBetween(Builder& builder, const Shape& shape, const Shape& folded) {
  if (shape.size() != folded.size() + 1) return std::nullopt;
  for (int axis = static_cast<int>(folded.size()) - 2; axis >= 0; --axis) {
    Shape merged = shape;
    merged[axis] = builder.symbols().Multiply(shape[axis], shape[axis + 1]);
    merged.erase(merged.begin() + axis + 1);
    if (merged == folded) return Folding{shape, axis};
  }
  return std::nullopt;
}

// From an operand that was a batch of heads, or else from the reshaping of the scores.
std::optional<Folding> FindFolding(Builder& builder, Node& product) {
  const Value scores = product.output();
  for (const Value operand : product.inputs) {
    if (scores->rank() != 3 || !IsView(builder, *operand.node)) continue;
    const Value source = operand.node->inputs[0];
    if (source->rank() == 4 &&
        Same(builder.symbols().Multiply(source->dim(0), source->dim(1)), scores->dim(0))) {
      return Folding{{source->dim(0), source->dim(1), scores->dim(1), scores->dim(2)}, 0};
    }
  }
  const Node* next = SoleUser(scores);
  if (!next || !IsView(builder, *next)) return std::nullopt;
  return FoldingBetween(builder, *next->outputs[0].shape, *scores->shape);
}

}  // namespace

Node* UnfoldHeads(Builder& builder, Node& product) {
  const Value scores = product.output();
  const std::optional<Folding> folding = FindFolding(builder, product);
  if (!folding) return nullptr;
  const Shape& shape = folding->shape;
  const int axis = folding->axis;
  const int rank = scores->rank();
  const bool folds_queries = axis == rank - 2;
  const auto can_unfold = [&](const Node& node) {
    const auto is_folded = [&](Value value) {
      return value->rank() == rank && (folds_queries || value->dim(axis) == scores->dim(axis));
    };
    return std::ranges::all_of(node.inputs, is_folded) &&
           !(folds_queries && As<schema::MatMul>(node)->transpose_a);
  };
  if (!can_unfold(product)) return nullptr;

  std::vector<Node*> steps = {&product};
  for (Value last = scores; steps.size() == 1 || !As<schema::MatMul>(*steps.back());) {
    Node* next = SoleUser(last);
    if (!next || next->scope != product.scope || next->outputs.empty()) return nullptr;
    const auto fits = [&](Value input) {
      return input == last || input->rank() == 0 ||
             (last->rank() == rank + 1 && next->outputs[0].rank() == rank + 1);
    };
    if (Is(*next, LayoutKind::kReshape)) {
      if (next->outputs[0].shape != shape && !SameShape(next->output(), scores)) return nullptr;
    } else if (As<schema::Softmax>(*next) ||
               (OpcodeOf(*next) && std::ranges::all_of(next->inputs, fits)) ||
               (As<schema::MatMul>(*next) && next->inputs[0] == last && can_unfold(*next))) {
      steps.push_back(next);
    } else {
      return nullptr;
    }
    last = next->output();
  }
  const auto is_softmax = [](const Node* step) { return As<schema::Softmax>(*step); };
  if (std::ranges::none_of(steps, is_softmax) || steps.back()->owns_dims) return nullptr;

  // All the queries of a group meet the same keys and values.
  const auto unfold = [&](Value value, bool is_query) {
    Shape unfolded = *value->shape;
    const bool shared = folds_queries && !is_query;
    if (!shared) unfolded[axis] = shape[axis + 1];
    unfolded.insert(unfolded.begin() + axis, shared ? 1 : shape[axis]);
    return builder.Reshape(value, unfolded);
  };
  Value value = builder.Add(*product.operation,
                            {unfold(product.inputs[0], true), unfold(product.inputs[1], false)});
  Node* first = value.node;
  for (size_t i = 1; i < steps.size(); ++i) {
    Values inputs = steps[i]->inputs;
    for (Value& input : inputs) {
      Value source = input;
      while (Is(*source.node, LayoutKind::kReshape)) source = source.node->inputs[0];
      if (source == steps[i - 1]->output()) input = value;
    }
    if (i + 1 == steps.size()) inputs[1] = unfold(inputs[1], false);
    builder.SetContext(steps[i]->name, product.scope);
    value = builder.Add(*steps[i]->operation, inputs);
  }
  const Value end = steps.back()->output();
  if (Node* again = SoleUser(end);
      again && IsView(builder, *again) && SameShape(again->output(), value)) {
    builder.Replace(again->output(), value);
  } else {
    // This fails if a mask has enlarged the scores, as the reshapes between the steps would have.
    builder.Replace(end,
                    builder.Apply(LayoutKind::kReshape, {value, builder.Integers(*end->shape)}));
  }
  builder.SetContext(product.name, product.scope);
  return first;
}

}  // namespace zentf::rules
