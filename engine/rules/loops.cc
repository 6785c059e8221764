// What a loop does to each item of a sequence, whatever its state, is done to all of them at once
// before it. For a recurrent layer that turns the input projections into large products.
#include <algorithm>

#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// The tensor outside the loop of `reader` that `item` is a slice of.
Value SequenceOf(Value item, const Node& reader) {
  const Values* get = Match(item, ListKind::kGetItem);
  const Values* list = get ? Match((*get)[0], ListKind::kFromTensor) : nullptr;
  const bool fits = list && item.node->scope == reader.scope && !reader.scope->is_arm() &&
                    item->shape && (*list)[0].node->scope->depth < reader.scope->depth &&
                    (*list)[0]->rank() == item->rank() + 1;
  return fits ? (*list)[0] : Value();
}

// A recurrent layer's projections are about as large as its input or its states. But a loop
// without such a state, or with a far wider product, may be there in order to bound memory.
bool ProjectsForRecurrence(const Node& node, const schema::MatMul& matmul) {
  constexpr int64_t kMostGrowth = 8;
  constexpr int64_t kWidestOfAnyDepth = 4096;  // The four gates of 1,024 units.
  const std::vector<Output>& state = node.scope->state->outputs;
  const auto is_floating = [](const Output& value) { return IsFloating(value.dtype); };
  const Dim depth = node.inputs[1]->dim(matmul.transpose_b ? 1 : 0);
  const Dim width = node.outputs[0].dim(-1);
  return std::any_of(state.begin(), state.end(), is_floating) && depth.is_constant() &&
         width.is_constant() &&
         (width.offset <= kWidestOfAnyDepth || width.offset / kMostGrowth <= depth.offset);
}

// If the node treats each index of its first axis by itself: the one input that has that axis.
Value SequenceBehind(const Node& node) {
  const int rank = node.outputs[0].rank();
  const auto spans = [&](Value input) { return !input->shape || input->rank() >= rank; };
  if (std::count_if(node.inputs.begin(), node.inputs.end(), spans) != 1) return {};
  const Value sequence = *std::find_if(node.inputs.begin(), node.inputs.end(), spans);
  const bool fits = As<schema::MatMul>(node) ? rank >= 3 && sequence == node.inputs[0]
                                             : As<schema::Elementwise>(node) != nullptr;
  return fits && sequence->rank() == rank ? sequence : Value();
}

}  // namespace

// f(GetItem(sequence, i), invariants) -> GetItem(f(sequence, invariants), i)
Value HoistOverItems(Builder& builder, Node& node) {
  const auto* matmul = As<schema::MatMul>(node);
  if (!matmul && (!OpcodeOf(node) || InfoOf(*OpcodeOf(node)).shapes == Shapes::kEqual)) return {};
  const auto varies = [&](Value input) { return input.node->scope == node.scope; };
  const auto found = std::find_if(node.inputs.begin(), node.inputs.end(), varies);
  if (found == node.inputs.end() || std::any_of(found + 1, node.inputs.end(), varies)) return {};
  const Value item = *found;
  const Value sequence = SequenceOf(item, node);
  if (!sequence || !node.outputs[0].shape) return {};

  schema::Operation operation = *node.operation;
  if (matmul) {
    if (item != node.inputs[0] || matmul->transpose_a || node.inputs[1]->rank() != 2 ||
        (matmul->matrices_only ? item->rank() != 2 : item->rank() < 2) ||
        !ProjectsForRecurrence(node, *matmul)) {
      return {};
    }
    std::get<schema::MatMul>(operation).matrices_only = false;
  } else {
    // It pays only where it joins the epilogue of a product that has been hoisted.
    const bool follows_product = As<schema::MatMul>(sequence) || OpcodeOf(*sequence.node);
    if (!follows_product || !SoleUser(item) || node.outputs[0].rank() != item->rank() ||
        (Is(node, Opcode::kBiasAdd) && item != node.inputs[0])) {
      return {};
    }
  }

  Values inputs = node.inputs;
  inputs[found - node.inputs.begin()] = sequence;
  const Value any_shape = builder.Integer(-1, DType::kInt32);
  builder.SetContext(node.name, node.scope->parent);
  const Value list =
      builder.Add(schema::List{ListKind::kFromTensor}, {builder.Add(operation, inputs), any_shape});
  builder.SetContext(item.node->name, node.scope);
  return builder.Add(schema::List{ListKind::kGetItem}, {list, item.node->inputs[1], any_shape});
}

// FromTensor(f(sequence, invariants)) -> MappedList(sequence, invariants), so that what was hoisted
// takes memory for one block of items and not for all
Value DeferItems(Builder& builder, Node& node) {
  if (!Is(node, ListKind::kFromTensor) || ScalarOf(node.inputs[1]) != -1) return {};
  const auto reads_in_loop = [&](const Node* user) {
    return Is(*user, ListKind::kGetItem) && user->scope->depth > node.scope->depth;
  };
  const std::vector<Node*>& users = node.outputs[0].users;
  if (!std::all_of(users.begin(), users.end(), reads_in_loop)) return {};

  std::vector<Node*> chain;
  Value sequence = node.inputs[0];
  while (SoleUser(sequence) && sequence.node->scope == node.scope &&
         SequenceBehind(*sequence.node)) {
    chain.insert(chain.begin(), sequence.node);
    sequence = SequenceBehind(*sequence.node);
  }
  const auto multiplies = [](const Node* link) { return As<schema::MatMul>(*link); };
  chain.erase(chain.begin(), std::find_if(chain.begin(), chain.end(), multiplies));
  if (chain.empty()) return {};

  schema::Program map = {1, {}, {}};
  for (const Node* link : chain) map.inputs += static_cast<int32_t>(link->inputs.size()) - 1;
  Values inputs = {SequenceBehind(*chain[0])};
  int32_t latest = 0;
  for (const Node* link : chain) {
    schema::Step& step =
        map.steps.emplace_back(schema::Step{std::string(link->name), *link->operation, {}});
    for (const Value input : link->inputs) {
      const bool invariant = input != SequenceBehind(*link);
      step.inputs.push_back(invariant ? static_cast<int32_t>(inputs.size()) : latest);
      if (invariant) inputs.push_back(input);
    }
    latest = map.inputs + static_cast<int32_t>(map.steps.size()) - 1;
  }
  map.results = {latest};
  return builder.Add(schema::MappedList{map}, inputs);
}

}  // namespace zentf::rules
