#include "tensorflow_plugin/pass/compile.h"

#include <algorithm>
#include <memory>
#include <set>
#include <unordered_set>

#include "engine/ir/emit.h"
#include "engine/schema/verify.h"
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
        // A read for which another stands in still runs, and must be over before a state is
        // written.
        const bool only_waits = input.index == kControl || facts[input.node].same_read >= 0;
        if (only_waits && outside(input.node)) compiled.controls.push_back(input.node);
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
    if (outside(id)) compiled.module.views.push_back(i);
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
               lowering.sources().contains({InputSource::Kind::kRead, source.port}) ||
               lowering.sources().contains({InputSource::Kind::kTable, source.port}),
           Code::kBoundary, "one of its inputs cannot enter a region");
      compiled.controls.push_back(node);
    }
  }
}

// A region, lowered with some trust in what is declared of its inputs.
class Draft {
 public:
  // Throws Refusal. For `ranked`, see Lowering::TakeRanksFrom.
  Draft(const Facts& facts, Survey& survey, const Region& region, const CompiledRegion& compiled,
        Trust trust, Draft* ranked)
      : graph_(compiler::Options::FromEnvironment(facts.precision(), trust > Trust::kRanks)),
        importer_(facts, survey, region, trust, graph_),
        lowering_(facts, graph_, trust,
                  [this](Port port, Origin origin) { return importer_.Import(port, origin); }) {
    if (ranked != nullptr) lowering_.TakeRanksFrom(ranked->lowering_);
    lowering_.Expose(compiled.nodes, compiled.results);
    for (const int entry : region) lowering_.Lower(survey.entries()[entry].unit);
    for (const Port port : compiled.results) {
      graph_.Output(lowering_.ValueOf(port));
      Need(IsPlain(graph_.outputs().back()->dtype), Code::kBoundary,
           "one of its results cannot leave a region");
    }
    effects_ = lowering_.TakeEffects();
    for (const WrittenVariable& seed : effects_.written) graph_.Output(seed.value);
    if (effects_.assertions) graph_.Output(effects_.assertions);
  }

  const Lowering& lowering() const { return lowering_; }

  Values InputsFor(const CompiledRegion& compiled) const {
    Values inputs;
    for (const InputSource& source : compiled.inputs)
      inputs.push_back(lowering_.sources().at(source));
    return inputs;
  }

  compiler::Graph* Finish(const CompiledRegion& compiled) {
    for (const Value input : InputsFor(compiled)) graph_.AddParameter(input);
    return &graph_;
  }

  void AddSeedsTo(CompiledRegion& compiled) {
    Values reserved;
    for (const WrittenVariable& seed : effects_.written) {
      compiled.seeds.push_back(seed.handle);
      reserved.push_back(seed.reserved);
    }
    if (compiled.seeds.empty()) return;
    const Values needed = InputsBehind(graph_, reserved), all = InputsFor(compiled);
    Values inputs;
    for (size_t i = 0; i < all.size(); ++i) {
      if (std::ranges::count(needed, all[i]) == 0) continue;
      inputs.push_back(all[i]);
      compiled.reservation_inputs.push_back(i);
    }
    Need(inputs.size() == needed.size(), Code::kBoundary,
         "one of its inputs cannot enter a region");
    compiled.reservation.versions.push_back(
        {compiler::AssumptionsOf(graph_.symbols(), inputs), Emit(graph_, inputs, reserved)});
    schema::Verify(compiled.reservation);
  }

  bool AssumesSizesOfData(const Facts& facts, const CompiledRegion& compiled) {
    const auto is_of_data = [&](const schema::Assumption& assumption) {
      const auto [kind, port] = compiled.inputs[assumption.measure.input];
      return assumption.measure.kind != schema::Measure::Kind::kRank &&
             kind == InputSource::Kind::kTensor && !facts[port.node].weight;
    };
    return std::ranges::any_of(compiler::AssumptionsOf(graph_.symbols(), InputsFor(compiled)),
                               is_of_data);
  }

 private:
  compiler::Graph graph_;
  Importer importer_;
  Lowering lowering_;
  Lowering::Effects effects_;
};

}  // namespace

CompiledRegion Compile(const Facts& facts, Survey& survey, const Region& region) {
  CompiledRegion compiled;
  FindBoundary(facts, survey, region, compiled);
  Need(!compiled.results.empty(), Code::kTooCheap, "nothing reads its result");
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

  const std::unique_ptr<Draft> as_declared = draft(Trust::kEverything);
  const std::unique_ptr<Draft> any_size =
      as_declared->AssumesSizesOfData(facts, compiled) ? draft(Trust::kSizesOfWeights) : nullptr;
  std::vector<compiler::Graph*> versions;
  for (Draft* each : {as_declared.get(), any_size.get(), literal.get()}) {
    if (each != nullptr) versions.push_back(each->Finish(compiled));
  }
  compiler::Compiled result = compiler::Compile(versions);
  compiled.module.versions = std::move(result.module.versions);
  for (const schema::Input& input : result.module.inputs)
    compiled.input_types.push_back(input.dtype);
  compiled.result_types = std::move(result.result_types);
  compiled.fused = std::move(result.steps);
  return compiled;
}

}  // namespace zentf::pass
