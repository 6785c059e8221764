#include "tensorflow_plugin/pass/compile.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tensorflow_plugin/base/settings.h"
#include "tensorflow_plugin/pass/batching.h"
#include "tensorflow_plugin/rules/rules.h"

namespace zentf::pass {
namespace {

using namespace graphdef;
using namespace ir;
using namespace lowering;

// Gives each input the survey's type, in the region's own symbols. What the survey knew of how the
// sizes relate then still holds for shape arithmetic that was begun in another region.
class Importer {
 public:
  Importer(const Facts& facts, Survey& survey, const Region& region, Builder& builder)
      : survey_(survey), builder_(builder) {
    const std::unordered_set<int> members(region.begin(), region.end());
    for (const int entry : region) {
      for (const int id : survey.entries()[entry].nodes) {
        for (const Port input : facts.graph()[id].inputs) {
          if (input.index == kControl || members.contains(survey.EntryOf(input.node))) continue;
          NameSymbols(input);
        }
      }
    }
  }

  Value Import(Port port, Origin origin) {
    const Value input = Input(port);
    const Type& surveyed = survey_.TypeOf(port);
    input.node->origin = origin;
    for (int axis = 0; axis < surveyed.rank(); ++axis) {
      const Dim dim = Rename(surveyed.dim(axis));
      (*input->shape)[axis] =
          dim.known ? dim : renamed_.emplace(surveyed.dim(axis), input->dim(axis)).first->second;
    }
    input->elements = surveyed.elements;
    if (!input->elements) return input;
    for (Dim& element : *input->elements) element = Rename(element);
    return input;
  }

 private:
  Value Input(Port port) {
    Value& input = inputs_[port];
    if (input) return input;
    Type type = {survey_.TypeOf(port).dtype, survey_.TypeOf(port).shape};
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (!type.dim(axis).is_constant()) (*type.shape)[axis] = Dim::Unknown();
    }
    return input = builder_.AddInput(type, Origin::kData);
  }

  void NameSymbols(Port port) {
    const Type& surveyed = survey_.TypeOf(port);
    for (int axis = 0; axis < surveyed.rank() && IsPlain(surveyed.dtype); ++axis) {
      const Dim dim = surveyed.dim(axis);
      if (dim == Dim::Of(dim.symbols[0])) renamed_.emplace(dim, Input(port)->dim(axis));
    }
  }

  Dim Rename(const Dim& dim) {
    if (!dim.known || dim.is_constant()) return dim;
    if (const auto found = renamed_.find(dim); found != renamed_.end()) return found->second;
    Dim product = dim.factor;
    for (const int32_t symbol : dim.symbols) {
      if (symbol == 0) break;
      const auto found = renamed_.find(Dim::Of(symbol));
      if (found == renamed_.end()) return Dim::Unknown();
      product = builder_.symbols().Multiply(product, found->second);
    }
    return builder_.symbols().Add(product, dim.offset);
  }

  Survey& survey_;
  Builder& builder_;
  std::map<Port, Value> inputs_;
  std::map<Dim, Dim> renamed_;
};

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
      if (facts[id].fetched) results.insert({id, 0});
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
  Importer importer(facts, survey, region, builder);
  Lowering lowering(facts, builder,
                    [&](Port port, Origin origin) { return importer.Import(port, origin); });
  for (const int entry : region) lowering.Lower(survey.entries()[entry].unit);
  Values results;
  for (const Port port : compiled.results) {
    results.push_back(lowering.ValueOf(port));
    Need(IsPlain(results.back()->dtype), "one of its results cannot leave a region");
  }
  builder.SetResults(results);

  const Batching batching = Enabled(Feature::kShards) ? FindBatching(builder) : Batching();
  rules::ApplyRules(builder);

  const Values needed = InputsBehind(builder, builder.results());
  const Values inputs = ChooseInputs(facts, lowering, needed, compiled);
  compiled.emitted = Emit(builder, inputs, builder.results());
  schema::Batching& batched = compiled.emitted.program.batching;
  batched.least_shard = batching.least_shard;
  for (int32_t i = 0; i < std::ssize(inputs); ++i) {
    if (batching.inputs.contains(inputs[i])) batched.inputs.push_back(i);
  }
  compiled.fused = DescribeSteps(builder);
  return compiled;
}

}  // namespace zentf::pass
