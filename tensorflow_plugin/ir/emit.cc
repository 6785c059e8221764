#include "tensorflow_plugin/ir/emit.h"

#include <map>
#include <set>
#include <string>
#include <utility>

namespace zentf::ir {
namespace {

std::vector<Node*> NodesWithin(Function& function, const Scope* scope, const Values& results) {
  return function.PostOrder(results,
                            [&](const Node& node) { return node.scope->depth < scope->depth; });
}

// What a loop reads from the scopes around it.
Values Invariants(Function& function, const Scope* body, const Values& results) {
  std::set<Value> outer;
  const auto note = [&](const Values& values) {
    for (const Value value : values) {
      if (value.node->scope->depth < body->depth) outer.insert(value);
    }
  };
  note(results);
  for (const Node* node : NodesWithin(function, body, results)) note(node->inputs);
  return {outer.begin(), outer.end()};
}

Emitted EmitScope(Function& function, const Scope* scope, const Values& inputs,
                  const Values& results);

// Gives the inputs of the step too.
std::pair<schema::Loop, Values> EmitLoop(Function& function, const Node& node) {
  const auto condition = node.inputs.begin() + std::ssize(node.outputs);
  Values arguments(node.inputs.begin(), condition);
  Values parameters;
  for (int port = 0; port < std::ssize(node.outputs); ++port) {
    parameters.push_back(node.body->state->output(port));
  }
  for (const Value invariant : Invariants(function, node.body, {condition, node.inputs.end()})) {
    arguments.push_back(invariant);
    parameters.push_back(invariant);
  }
  return {{EmitScope(function, node.body, parameters, {*condition}).program,
           EmitScope(function, node.body, parameters, {condition + 1, node.inputs.end()}).program},
          arguments};
}

Emitted EmitScope(Function& function, const Scope* scope, const Values& inputs,
                  const Values& results) {
  Emitted emitted;
  std::map<Value, int32_t> numbers;
  const auto define = [&](Value value) {
    numbers.emplace(value, emitted.dtypes.size());
    emitted.dtypes.push_back(value->dtype);
  };
  const auto numbers_of = [&](const Values& values) {
    std::vector<int32_t> list;
    for (const Value value : values) list.push_back(numbers.at(value));
    return list;
  };
  for (const Value input : inputs) define(input);
  emitted.program.inputs = static_cast<int32_t>(inputs.size());
  for (Node* node : NodesWithin(function, scope, results)) {
    if (node->scope != scope || !node->operation) continue;
    schema::Step& step = emitted.program.steps.emplace_back();
    step.name = node->name;
    step.outputs = static_cast<int32_t>(node->outputs.size());
    if (node->body) {
      auto [loop, arguments] = EmitLoop(function, *node);
      step.operation = std::move(loop);
      step.inputs = numbers_of(arguments);
    } else {
      step.operation = *node->operation;
      step.inputs = numbers_of(node->inputs);
    }
    for (int port = 0; port < step.outputs; ++port) define(node->output(port));
  }
  emitted.program.results = numbers_of(results);
  return emitted;
}

}  // namespace

Values InputsBehind(Function& function, const Values& results) {
  Values inputs;
  for (Node* node : NodesWithin(function, function.top(), results)) {
    if (!node->operation && node->scope == function.top()) inputs.push_back(node->output());
  }
  return inputs;
}

Emitted Emit(Function& function, const Values& inputs, const Values& results) {
  return EmitScope(function, function.top(), inputs, results);
}

}  // namespace zentf::ir
