#include "tensorflow_plugin/rewrites/compile.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tensorflow_plugin/rewrites/rules.h"

namespace zentf::rewrites {
namespace {

using namespace graph;  // NOLINT(google-build-using-namespace)

// Gives an input the survey's type, in the region's own symbols.
Value Import(Builder& builder, std::map<Dim, Dim>& renamed, const Type& surveyed, Origin origin) {
  Type type = surveyed;
  for (auto* dims : {&type.shape, &type.elements}) {
    if (!*dims) continue;
    for (Dim& dim : **dims) dim = dim.is_constant() ? dim : Dim::Unknown();
  }
  const Value input = builder.AddInput(type, origin);
  for (int axis = 0; axis < type.rank(); ++axis) {
    (*input->shape)[axis] = renamed.emplace(surveyed.dim(axis), input->dim(axis)).first->second;
  }
  return input;
}

// Fills in the results and the control inputs.
void FindBoundary(const Facts& facts, Survey& survey, const Region& region,
                  CompiledRegion& compiled) {
  const std::unordered_set<int> members(region.begin(), region.end());
  const auto outside = [&](int node) { return !members.contains(survey.EntryOf(node)); };
  std::set<Port> results;
  for (const int index : region) {
    const Entry& entry = survey.entries()[index];
    if (entry.shared) continue;
    for (const int id : entry.nodes) {
      const StockNode& node = facts.graph()[id];
      compiled.nodes.push_back(id);
      if (facts[id].preserved && node.op != "NoOp") results.insert({id, 0});
      for (const Use use : node.uses) {
        if (use.index != kControl && outside(use.node)) results.insert({id, use.index});
      }
      for (const Port input : node.inputs) {
        if (input.index == kControl && outside(input.node)) compiled.controls.push_back(input.node);
      }
    }
  }
  compiled.results.assign(results.begin(), results.end());
}

// An input whose value is no longer needed still decides when, and whether, the region runs.
Values ChooseInputs(const Facts& facts, const Lowering& lowering, const Values& needed,
                    CompiledRegion& compiled) {
  const std::set<Value> used(needed.begin(), needed.end());
  Values inputs;
  for (const auto& [source, value] : lowering.sources()) {
    const int node = source.port.node;
    const bool plain = IsPlain(value->dtype);
    if (used.contains(value) ||
        (plain && !(facts[node].source && facts.graph()[node].op == "Const"))) {
      Need(plain, "one of its inputs cannot enter a region");
      compiled.inputs.push_back(source);
      inputs.push_back(value);
    } else if (!facts[node].source) {
      // A control edge cannot tell the outputs of a Switch apart, but a read of the handle does.
      Need(facts.graph()[node].op != "Switch" ||
               lowering.sources().contains({Source::Kind::kRead, source.port}) ||
               lowering.sources().contains({Source::Kind::kTable, source.port}),
           "one of its inputs cannot enter a region");
      compiled.controls.push_back(node);
    }
  }
  return inputs;
}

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
    if (!node->operation || !IsFused(*node->operation)) continue;
    places.emplace(node, steps.size());
    steps.push_back({node->name, schema::OpName(*node->operation), {}});
    if (listed.insert(node->name).second) steps.back().nodes.push_back(node->name);
  }
  for (Node& node : builder.nodes()) {
    if (!node.operation || node.name.empty() || As<schema::Constant>(node)) continue;
    const auto place = places.find(HeirOf(node));
    if (place != places.end() && listed.insert(node.name).second) {
      steps[place->second].nodes.push_back(node.name);
    }
  }
  return steps;
}

}  // namespace

CompiledRegion Compile(const Facts& facts, Survey& survey, const Region& region) {
  CompiledRegion compiled;
  FindBoundary(facts, survey, region, compiled);
  Need(!compiled.results.empty(), "nothing reads its result");

  Builder builder;
  std::map<Dim, Dim> renamed;
  Lowering lowering(facts, builder, [&](Port port, Origin origin) {
    return Import(builder, renamed, survey.TypeOf(port), origin);
  });
  for (const int entry : region) lowering.Lower(survey.entries()[entry].unit);
  Values results;
  for (const Port port : compiled.results) {
    results.push_back(lowering.ValueOf(port));
    Need(IsPlain(results.back()->dtype), "one of its results cannot leave a region");
  }
  builder.SetResults(results);

  ApplyRules(builder);

  const Values needed = InputsBehind(builder, builder.results());
  const Values inputs = ChooseInputs(facts, lowering, needed, compiled);
  compiled.schedule = MakeSchedule(builder, inputs, builder.results());
  compiled.fused = DescribeSteps(builder);
  return compiled;
}

}  // namespace zentf::rewrites
