// Moves whatever depends only on weights into Weights steps, which run once.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "engine/ir/emit.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

int PackedInput(const Node& node) {
  return node.operation ? TraitsOf(*node.operation).packed_input : schema::kPacksNothing;
}

// Holding a table would make its next update copy it, and a view of it saves nothing.
bool IsViewOfTable(Builder& builder, const Node& reader, Value value) {
  return (As<schema::Embedding>(reader) || Is(reader, LayoutKind::kGather)) &&
         IsView(builder, *value.node);
}

Node& Derive(Builder& builder, const Values& values) {
  const Values sources = InputsBehind(builder, values);
  builder.SetContext(values[0].node->name, builder.top());
  return builder.AddLike(schema::Weights{Emit(builder, sources, values)}, sources, values);
}

}  // namespace

void CacheWeights(Builder& builder) {
  const std::vector<Node*> order = builder.Sweep();
  // A model whose input is a variable too must still run, with its layers' weights packed.
  std::unordered_set<const Node*> layers;
  for (const Node* node : order) {
    const auto is_layer = [&](Value input) { return layers.contains(input.node); };
    if (PackedInput(*node) != schema::kPacksNothing ||
        std::any_of(node->inputs.begin(), node->inputs.end(), is_layer)) {
      layers.insert(node);
    }
  }

  // Each packed operand has a step of its own, so that other graphs find the same recipe and share
  // the packed copy. Scales and shifts are small, and all share one.
  std::map<Value, Value> packed;
  std::map<Value, std::vector<std::pair<Node*, size_t>>> derived;
  for (auto place = order.rbegin(); place != order.rend(); ++place) {
    Node& node = **place;
    if (!node.attached || (IsFixed(node.output()) && !layers.contains(&node))) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (input.node->origin != Origin::kWeights || input.node->scope != builder.top()) continue;
      if (std::cmp_equal(i, PackedInput(node))) {
        Value& marked = packed[input];
        if (!marked) marked = Derive(builder, {input}).output();
        marked.node->name = node.name;
        builder.SetInput(node, i, marked);
      } else if (input.node->operation && !layers.contains(input.node) &&
                 !IsViewOfTable(builder, node, input)) {
        derived[input].emplace_back(&node, i);
      }
    }
  }
  if (derived.empty()) return;
  Values values;
  for (const auto& [value, readers] : derived) values.push_back(value);
  Node& step = Derive(builder, values);
  for (int port = 0; port < std::ssize(values); ++port) {
    for (const auto& [reader, index] : derived[values[port]]) {
      builder.SetInput(*reader, index, step.output(port));
    }
  }
}

}  // namespace zentf::rules
