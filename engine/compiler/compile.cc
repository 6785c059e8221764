#include "engine/compiler/compile.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "engine/base/log.h"
#include "engine/base/refusal.h"
#include "engine/base/text.h"
#include "engine/compiler/batching.h"
#include "engine/ir/emit.h"
#include "engine/rules/rules.h"
#include "engine/schema/print.h"
#include "engine/schema/verify.h"

namespace zentf::compiler {
namespace {

using namespace ir;

// The living node that does the work of `node`, or null.
Node* HeirOf(Node& node) {
  std::vector<Node*> path;
  Node* heir = &node;
  while (heir && !heir->attached) {
    path.push_back(heir);
    heir = std::exchange(heir->absorbed_by, nullptr);
  }
  for (Node* passed : path) passed->absorbed_by = heir;
  return heir;
}

std::vector<FusedStep> DescribeSteps(Builder& builder) {
  std::vector<FusedStep> steps;
  std::unordered_map<const Node*, size_t> places;
  std::unordered_set<std::string_view> listed;
  for (const Node* node : builder.Sweep()) {
    const auto describe = [&](std::string_view name, const schema::Operation& operation) {
      if (!IsFused(operation)) return;
      places.emplace(node, steps.size());
      steps.push_back({std::string(name), schema::OpName(operation), {}});
      if (listed.insert(name).second) steps.back().nodes.emplace_back(name);
    };
    if (node->operation) describe(node->name, *node->operation);
    if (const auto* list = As<schema::MappedList>(*node)) {
      for (const schema::Step& step : list->map.steps) describe(step.name, step.operation);
    }
  }
  for (Node& node : builder.nodes()) {
    if (!node.operation || node.name.empty() || As<schema::Constant>(node)) continue;
    const auto place = places.find(HeirOf(node));
    if (place != places.end() && listed.insert(node.name).second) {
      steps[place->second].nodes.emplace_back(node.name);
    }
  }
  return steps;
}

void LogVersions(const schema::Module& module) {
  for (const auto& [assumptions, program] : module.versions) {
    std::string text = "a version of the program:\n";
    for (const schema::Assumption& each : assumptions)
      text += StrCat("assume ", ToText(each), "\n");
    Log(LogLevel::kDebug, text + ToText(program));
  }
}

Values InputsOf(const Graph& graph) {
  Values inputs;
  for (const Graph::Parameter& parameter : graph.parameters()) inputs.push_back(parameter.value);
  return inputs;
}

// Describes the inputs and the states, which all the versions share.
void AddInterface(const Graph& graph, schema::Module& module) {
  const Values inputs = InputsOf(graph);
  for (const auto& [value, order] : graph.parameters())
    module.inputs.push_back({value->dtype, order});
  for (const auto& [state, next] : graph.assignments()) {
    const auto input = static_cast<int32_t>(std::ranges::find(inputs, state) - inputs.begin());
    Need(input < std::ssize(inputs) && state.node->origin == Origin::kData &&
             state->dtype == next->dtype &&
             std::ranges::count(module.states, input, &schema::State::input) == 0,
         Code::kMalformed, "it assigns to what is no state, twice, or a value of another type");
    module.states.push_back(
        {input, static_cast<int32_t>(graph.outputs().size() + module.states.size())});
  }
}

schema::Version CompileVersion(Graph& graph) {
  Values results = graph.outputs();
  for (const Graph::Assignment& assignment : graph.assignments())
    results.push_back(assignment.next);
  Need(!results.empty(), Code::kMalformed, "it has no output");
  graph.SetResults(results);
  Batching batching;
  if (graph.options().optimise) {
    if (graph.Enabled(Feature::kShards)) batching = FindBatching(graph);
    rules::ApplyRules(graph);
  }

  const Values inputs = InputsOf(graph);
  const std::set<Value> given(inputs.begin(), inputs.end());
  for (const Value needed : InputsBehind(graph, graph.results()))
    Need(given.contains(needed), Code::kBoundary, "one of its inputs cannot enter a region");
  schema::Program program = Emit(graph, inputs, graph.results());
  program.batching.work = batching.work;
  for (int32_t i = 0; i < std::ssize(inputs); ++i) {
    if (batching.inputs.contains(inputs[i])) program.batching.inputs.push_back(i);
  }
  return {AssumptionsOf(graph.symbols(), inputs), std::move(program)};
}

}  // namespace

Json ToJson(const FusedStep& step) {
  return Json::Object({{"node", step.name},
                       {"op", step.op},
                       {"nodes", Json::List(step.nodes.begin(), step.nodes.end())}});
}

Compiled Compile(std::span<Graph* const> versions) {
  Graph& first = *versions.front();
  Compiled compiled;
  AddInterface(first, compiled.module);
  for (Graph* graph : versions) compiled.module.versions.push_back(CompileVersion(*graph));
  for (const Value result : first.results()) {
    Need(IsPlain(result->dtype), Code::kBoundary, "one of its results cannot leave a region");
    compiled.result_types.push_back(result->dtype);
  }
  compiled.steps = DescribeSteps(first);
  if (LogEnabled(LogLevel::kDebug)) LogVersions(compiled.module);
  schema::Verify(compiled.module);
  return compiled;
}

std::vector<schema::Assumption> AssumptionsOf(const Symbols& symbols, const Values& inputs) {
  using Kind = schema::Measure::Kind;
  std::map<const Node*, int32_t> places;
  for (const Value input : inputs) places.emplace(input.node, places.size());
  std::vector<schema::Assumption> assumptions;
  const auto assume = [&](const schema::Measure& measure, const Dim& dim) {
    schema::Assumption assumption = {measure, dim.offset, dim.factor};
    for (const int32_t id : dim.symbols) {
      if (id == 0) break;
      Need(places.contains(symbols[id].node), Code::kBoundary,
           "the size of an input cannot be checked");
      assumption.terms.push_back({Kind::kSize, places[symbols[id].node], symbols[id].axis});
    }
    const bool says_nothing = dim.factor == 1 && dim.offset == 0 && assumption.terms.size() == 1 &&
                              assumption.terms[0].Fields() == assumption.measure.Fields();
    if (dim.known && !says_nothing) assumptions.push_back(std::move(assumption));
  };
  for (int32_t i = 0; i < std::ssize(inputs); ++i) {
    const Value input = inputs[i];
    if (input->shape) assume({Kind::kRank, i}, input->rank());
    for (int axis = 0; axis < input->rank(); ++axis)
      assume({Kind::kSize, i, axis}, input->dim(axis));
    for (int32_t at = 0; input->elements && at < std::ssize(*input->elements); ++at) {
      assume({Kind::kElement, i, at}, (*input->elements)[at]);
    }
  }
  return assumptions;
}

}  // namespace zentf::compiler
