#include "engine/ir/emit.h"

#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/ir/match.h"
#include "engine/ir/schedule.h"

namespace zentf::ir {
namespace {

// What a loop or an arm reads from the scopes around it.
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

schema::Program EmitScope(Function& function, const Scope* scope, const Values& inputs,
                          const Values& results);

// A node as a step, but for the numbers of its values.
struct Unnumbered {
  schema::Operation operation;
  Values inputs;
  Values outputs = {};
};

Unnumbered EmitLoop(Function& function, Node& node) {
  const Scope* body = node.bodies[0];
  const auto count = static_cast<int>(node.outputs.size());
  const LoopOperands operands = LoopOperandsOf(node);
  Values arguments, parameters, next, outputs;
  for (int port = 0; port < count; ++port) {
    if (body->state->outputs[port].replacement) continue;
    arguments.push_back(operands.first[port]);
    parameters.push_back(body->state->output(port));
    next.push_back(operands.next[port]);
    outputs.push_back(node.output(port));
  }
  Values results = next;
  results.push_back(operands.condition);
  for (const Value invariant : Invariants(function, body, results)) {
    arguments.push_back(invariant);
    parameters.push_back(invariant);
  }
  return {schema::Loop{EmitScope(function, body, parameters, {operands.condition}),
                       EmitScope(function, body, parameters, next)},
          arguments, outputs};
}

Unnumbered EmitOperation(Function& function, Node& node) {
  if (As<schema::Loop>(node)) return EmitLoop(function, node);
  Unnumbered step = {*node.operation, node.inputs};
  for (int port = 0; port < std::ssize(node.outputs); ++port)
    step.outputs.push_back(node.output(port));
  if (!As<schema::Branch>(node)) return step;
  const auto [condition, if_false, if_true] = BranchOperandsOf(node);
  Values results(if_false.begin(), if_false.end());
  results.insert(results.end(), if_true.begin(), if_true.end());
  step.inputs = Invariants(function, node.bodies[0], results);
  step.operation = schema::Branch{
      EmitScope(function, node.bodies[0], step.inputs, {if_false.begin(), if_false.end()}),
      EmitScope(function, node.bodies[1], step.inputs, {if_true.begin(), if_true.end()})};
  step.inputs.insert(step.inputs.begin(), condition);
  return step;
}

schema::Program EmitScope(Function& function, const Scope* scope, const Values& inputs,
                          const Values& results) {
  schema::Program emitted;
  std::map<Value, int32_t> numbers;
  int32_t count = 0;
  const auto define = [&](Value value) { numbers.emplace(value, count++); };
  const auto numbers_of = [&](const Values& values) {
    std::vector<int32_t> list;
    for (const Value value : values) list.push_back(numbers.at(value));
    return list;
  };
  for (const Value input : inputs) define(input);
  emitted.inputs = static_cast<int32_t>(inputs.size());
  for (Node* node : Schedule(function, scope, results)) {
    if (node->scope != scope || !node->operation) continue;
    Unnumbered step = EmitOperation(function, *node);
    emitted.steps.push_back({std::string(node->name), std::move(step.operation),
                             numbers_of(step.inputs), static_cast<int32_t>(step.outputs.size())});
    for (const Value output : step.outputs) define(output);
  }
  emitted.results = numbers_of(results);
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

schema::Program Emit(Function& function, const Values& inputs, const Values& results) {
  return EmitScope(function, function.top(), inputs, results);
}

}  // namespace zentf::ir
