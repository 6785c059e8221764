#include "tensorflow_plugin/pass/optimize.h"

#include <memory>

#include "tensorflow_plugin/lowering/refusals.h"
#include "tensorflow_plugin/lowering/stock_ops.h"
#include "tensorflow_plugin/pass/report.h"
#include "tensorflow_plugin/pass/splice.h"
#include "tensorflow_plugin/pass/states.h"
#include "tensorflow_plugin/pass/sums.h"
#include "tensorflow_plugin/pass/wiring.h"

namespace zentf::pass {
namespace {

using namespace lowering;
using graphdef::StockGraph;

// Spares graphs that save, restore or initialise variables from being surveyed.
bool HasArithmetic(const StockGraph& graph) {
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].Is({"Identity", "NoOp", "ReadVariableOp"}) && FindStockOp(graph[id].op)) {
      return true;
    }
  }
  return false;
}

// Gives why each node would stay with TensorFlow. Bars those that cannot be lowered in their
// regions, as when a node has to see how its input is made and that is in another.
Reasons CompileAll(const Facts& facts, Survey& survey, const std::vector<Region>& regions,
                   Bars& bars, std::vector<CompiledRegion>& compiled) {
  Reasons reasons = survey.reasons();
  for (const Region& region : regions) {
    try {
      compiled.push_back(Compile(facts, survey, region));
    } catch (const Refusal& refusal) {
      for (const int entry : region) {
        for (const int id : survey.entries()[entry].nodes) reasons[id] = refusal;
      }
      if (refusal.node >= 0) bars.emplace(refusal.node, refusal);
    }
  }
  return reasons;
}

}  // namespace

Result Optimize(const Request& request) {
  StockGraph graph(request.graph);
  const std::optional<std::string> restored = RestoreSums(graph, request);
  if (restored) graph = StockGraph(*restored);
  Result result;
  std::vector<CompiledRegion> compiled;
  std::vector<bool> taken(graph.size());
  Reasons reasons(graph.size(), Refusal(graph.structured() ? kNoKernel : kOddCycles));

  if (graph.structured() && HasArithmetic(graph)) {
    const Facts facts(graph, request);
    Bars bars;
    std::unique_ptr<Survey> survey;
    // Barring some nodes can cut others off. In the last attempt their regions are refused whole.
    for (int attempts = 4; attempts > 0; --attempts) {
      const size_t barred = bars.size();
      survey = std::make_unique<Survey>(facts, request, bars);
      const std::vector<Region> regions = FindRegions(facts, *survey);
      BarEscapingLists(facts, *survey, regions, bars);
      if (bars.size() > barred && attempts > 1) continue;
      compiled.clear();
      reasons = CompileAll(facts, *survey, regions, bars, compiled);
      if (bars.size() == barred) break;
    }
    for (CompiledRegion& region : compiled) {
      if (request.variables_are_accessible) FindStates(facts, region);
    }
    if (compiled.size() == 1) compiled[0].wiring = FindWiring(facts, *survey, compiled[0]);
    if (!compiled.empty() || survey->ReclaimsAny()) {
      Spliced spliced = Splice(facts, *survey, compiled);
      result.graph = std::move(spliced.graph);
      taken = std::move(spliced.taken);
      for (const CompiledRegion& region : compiled) {
        for (const int id : region.assignments)
          reasons[id] = Refusal(Code::kTooCheap, "it stores a result, and copies nothing");
      }
    }
  }
  result.summary = Summary(compiled, taken);
  result.report = Report(graph, compiled, taken, reasons);
  return result;
}

}  // namespace zentf::pass
