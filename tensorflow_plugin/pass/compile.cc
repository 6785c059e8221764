#include "tensorflow_plugin/pass/compile.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/ir/emit.h"
#include "engine/rules/rules.h"
#include "engine/schema/print.h"
#include "engine/schema/verify.h"
#include "tensorflow_plugin/pass/batching.h"
#include "tensorflow_plugin/pass/importer.h"

namespace zentf::pass {
namespace {

using namespace graphdef;
using namespace ir;
using namespace lowering;

// Fills in the results, which of them are views, and the control inputs.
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

  for (int32_t i = 0; i < std::ssize(compiled.results); ++i) {
    int id = compiled.results[i].node;
    while (!outside(id) && facts.graph()[id].data_inputs > 0 &&
           facts.graph()[id].Is({"Identity", "Reshape", "ExpandDims", "Squeeze", "StopGradient",
                                 "PreventGradient"})) {
      id = facts.graph()[id].inputs[0].node;
    }
    if (outside(id)) compiled.region.views.push_back(i);
  }
}

// An input whose value is no longer needed still decides when, and whether, the region runs.
void ChooseInputs(const Facts& facts, const Lowering& lowering, CompiledRegion& compiled) {
  for (const auto& [source, value] : lowering.sources()) {
    const int node = source.port.node;
    if (IsPlain(value->dtype) && !(facts[node].source && facts.SmallConstant(node))) {
      compiled.inputs.push_back(source);
    } else if (!facts[node].source) {
      // A control edge cannot tell the outputs of a Switch apart, but a read of the handle does.
      Need(facts.graph()[node].op != "Switch" ||
               lowering.sources().contains({Source::Kind::kRead, source.port}) ||
               lowering.sources().contains({Source::Kind::kTable, source.port}),
           "one of its inputs cannot enter a region");
      compiled.controls.push_back(node);
    }
  }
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

// A region, lowered with some trust in what is declared of its inputs.
class Draft {
 public:
  // Throws Refusal. For `ranked`, see Lowering::TakeRanksFrom.
  Draft(const Facts& facts, Survey& survey, const Region& region, const CompiledRegion& compiled,
        Trust trust, Draft* ranked)
      : importer_(facts, survey, region, trust, builder_),
        lowering_(facts, builder_, trust,
                  [this](Port port, Origin origin) { return importer_.Import(port, origin); }) {
    if (trust <= Trust::kRanks) builder_.StopSpeculating();
    if (ranked != nullptr) lowering_.TakeRanksFrom(ranked->lowering_);
    lowering_.Expose(compiled.nodes, compiled.results);
    for (const int entry : region) lowering_.Lower(survey.entries()[entry].unit);
    Values results;
    for (const Port port : compiled.results) {
      results.push_back(lowering_.ValueOf(port));
      Need(IsPlain(results.back()->dtype), "one of its results cannot leave a region");
    }
    effects_ = lowering_.TakeEffects();
    results.insert(results.end(), effects_.values.begin(), effects_.values.end());
    builder_.SetResults(results);
  }

  Builder& builder() { return builder_; }
  const Lowering& lowering() const { return lowering_; }

  void AddSeedsTo(CompiledRegion& compiled) {
    compiled.seeds = effects_.seeds;
    if (compiled.seeds.empty()) return;
    const Values needed = InputsBehind(builder_, effects_.reserved);
    Values inputs;
    for (size_t i = 0; i < compiled.inputs.size(); ++i) {
      const Value input = lowering_.sources().at(compiled.inputs[i]);
      if (std::ranges::count(needed, input) == 0) continue;
      inputs.push_back(input);
      compiled.reservation_inputs.push_back(i);
    }
    Need(inputs.size() == needed.size(), "one of its inputs cannot enter a region");
    compiled.reservation.versions.push_back({AssumptionsOf(builder_.symbols(), inputs),
                                             Emit(builder_, inputs, effects_.reserved).program});
    schema::Verify(compiled.reservation);
  }

  void Optimise() {
    if (Enabled(Feature::kShards)) batching_ = FindBatching(builder_);
    rules::ApplyRules(builder_);
  }

  // Adds it as the next version. Gives the type of each of its values.
  std::vector<DType> AddTo(CompiledRegion& compiled) {
    Values inputs;
    for (const Source& source : compiled.inputs) inputs.push_back(lowering_.sources().at(source));
    for (const Value needed : InputsBehind(builder_, builder_.results())) {
      Need(IsPlain(needed->dtype), "one of its inputs cannot enter a region");
    }
    Emitted emitted = Emit(builder_, inputs, builder_.results());
    emitted.program.batching.work = batching_.work;
    for (int32_t i = 0; i < std::ssize(inputs); ++i) {
      if (batching_.inputs.contains(inputs[i])) emitted.program.batching.inputs.push_back(i);
    }
    compiled.region.versions.push_back(
        {AssumptionsOf(builder_.symbols(), inputs), std::move(emitted.program)});
    return std::move(emitted.dtypes);
  }

 private:
  Builder builder_;
  Importer importer_;
  Lowering lowering_;
  Lowering::Effects effects_;
  Batching batching_;
};

bool AssumesSizesOfData(const Facts& facts, const CompiledRegion& compiled) {
  const std::vector<schema::Assumption>& all = compiled.region.versions.back().assumptions;
  return std::any_of(all.begin(), all.end(), [&](const schema::Assumption& assumption) {
    const auto [kind, port] = compiled.inputs[assumption.measure.input];
    return assumption.measure.kind != schema::Measure::Kind::kRank &&
           kind == Source::Kind::kTensor && !facts[port.node].weight;
  });
}

void LogVersions(const schema::Region& region) {
  for (const auto& [assumptions, program] : region.versions) {
    std::string text = "a version of the region:\n";
    for (const schema::Assumption& each : assumptions)
      text += StrCat("assume ", ToText(each), "\n");
    Log(LogLevel::kDebug, text + ToText(program));
  }
}

}  // namespace

CompiledRegion Compile(const Facts& facts, Survey& survey, const Region& region) {
  CompiledRegion compiled;
  FindBoundary(facts, survey, region, compiled);
  Need(!compiled.results.empty(), "nothing reads its result");
  const auto draft = [&](Trust trust, Draft* ranked = nullptr) {
    return std::make_unique<Draft>(facts, survey, region, compiled, trust, ranked);
  };

  // The last version comes first, so that a node which needs more than ranks is refused early.
  const auto assuming_nothing = [&](Draft* ranked) -> std::unique_ptr<Draft> {
    try {
      return draft(Trust::kNothing, ranked);
    } catch (const Refusal&) {
      return nullptr;
    }
  };
  std::unique_ptr<Draft> ranked, literal = assuming_nothing(nullptr);
  if (!literal) {
    // If it can be done, only the nodes that need ranks check them, and not the whole region.
    ranked = draft(Trust::kRanks);
    literal = assuming_nothing(ranked.get());
    if (!literal) literal = std::move(ranked);
  }
  ChooseInputs(facts, literal->lowering(), compiled);
  literal->AddSeedsTo(compiled);

  // The pieces of a program have no other version to turn to, so they trust less.
  const Trust most = Enabled(Feature::kRegion) ? Trust::kEverything : Trust::kSizesOfWeights;
  const std::unique_ptr<Draft> first = draft(most);
  first->Optimise();
  compiled.dtypes = first->AddTo(compiled);
  compiled.fused = DescribeSteps(first->builder());
  if (most == Trust::kEverything && AssumesSizesOfData(facts, compiled)) {
    const std::unique_ptr<Draft> any_size = draft(Trust::kSizesOfWeights);
    any_size->Optimise();
    any_size->AddTo(compiled);
  }
  literal->AddTo(compiled);

  if (LogEnabled(LogLevel::kDebug)) LogVersions(compiled.region);
  schema::Verify(compiled.region);
  return compiled;
}

}  // namespace zentf::pass
