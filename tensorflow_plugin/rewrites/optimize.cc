#include "tensorflow_plugin/rewrites/optimize.h"

#include <algorithm>
#include <map>
#include <memory>

#include "tensorflow_plugin/base/json.h"
#include "tensorflow_plugin/rewrites/splice.h"
#include "tensorflow_plugin/rewrites/translation.h"

namespace zentf::rewrites {
namespace {

using graph::StockGraph;
using graph::StockNode;

// Spares graphs that save, restore or initialise variables from being surveyed.
bool HasArithmetic(const StockGraph& graph) {
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].Is({"Identity", "NoOp", "ReadVariableOp"}) && FindTranslation(graph[id].op)) {
      return true;
    }
  }
  return false;
}

// Whether a user would want to know why the node stayed with TensorFlow.
bool IsCostly(const StockNode& node) {
  // Other calls are inlined before they run, and we meet their nodes then.
  if (node.op.ends_with("Call")) return node.Bool("_XlaMustCompile");
  for (const std::string_view part : {"MatMul", "Conv2", "Conv3", "Einsum", "Pool", "Softmax",
                                      "Norm", "Gather", "Segment", "Resize", "LoopCond", "While"}) {
    if (node.op.find(part) != std::string_view::npos) return true;
  }
  return false;
}

void AppendItem(std::string& list, std::string_view item) {
  list += StrCat(list.empty() ? "" : ",", item);
}

std::string Report(const StockGraph& graph, const std::vector<CompiledRegion>& regions,
                   const std::vector<bool>& taken, const std::vector<std::string>& reasons) {
  std::string steps, left;
  for (const CompiledRegion& region : regions) {
    for (const FusedStep& step : region.fused) {
      std::string nodes;
      for (const std::string_view name : step.nodes) AppendItem(nodes, JsonString(name));
      AppendItem(steps, StrCat(R"({"node":)", JsonString(step.name), R"(,"op":)",
                               JsonString(step.op), R"(,"nodes":[)", nodes, "]}"));
    }
  }
  for (int id = 0; id < graph.size(); ++id) {
    if (taken[id] || !IsCostly(graph[id])) continue;
    const std::string reason = reasons[id].empty() ? "it is too cheap to gain alone" : reasons[id];
    AppendItem(left, StrCat(R"({"node":)", JsonString(graph[id].name), R"(,"op":)",
                            JsonString(graph[id].op), R"(,"reason":)", JsonString(reason), "}"));
  }
  return StrCat(R"({"taken":[)", steps, R"(],"left":[)", left, "]}");
}

std::string Summary(const std::vector<CompiledRegion>& regions, const std::vector<bool>& taken) {
  std::map<std::string, int> counts;
  for (const CompiledRegion& region : regions) {
    for (const FusedStep& step : region.fused) ++counts[step.op];
  }
  std::string summary =
      StrCat("took ", std::count(taken.begin(), taken.end(), true), " of ", taken.size(),
             " nodes into ", regions.size(), regions.size() == 1 ? " region" : " regions");
  const char* separator = ": ";
  for (const auto& [op, count] : counts) {
    summary += StrCat(std::exchange(separator, ", "), count, " ", op);
  }
  return summary;
}

}  // namespace

Result Optimize(const Request& request) {
  const StockGraph graph(request.graph);
  Result result;
  std::vector<CompiledRegion> compiled;
  std::vector<bool> taken(graph.size());
  std::vector<std::string> reasons(
      graph.size(), graph.structured() ? "we have no kernel for it" : "its graph has odd cycles");

  if (graph.structured() && HasArithmetic(graph)) {
    const Facts facts(graph, request);
    std::vector<bool> barred(graph.size());
    std::unique_ptr<Survey> survey;
    std::vector<Region> regions;
    // Barring some lists can cut others. A region that still has such a list is refused below.
    for (int attempts = 3; attempts > 0; --attempts) {
      survey = std::make_unique<Survey>(facts, request, barred);
      regions = FindRegions(facts, *survey);
      if (!BarEscapingLists(facts, *survey, regions, barred)) break;
    }
    for (int id = 0; id < graph.size(); ++id) reasons[id] = survey->ReasonFor(id);
    for (const Region& region : regions) {
      try {
        compiled.push_back(Compile(facts, *survey, region));
      } catch (const Refusal& refusal) {
        for (const int entry : region) {
          for (const int id : survey->entries()[entry].nodes) reasons[id] = refusal.reason;
        }
      }
    }
    if (!compiled.empty()) {
      Spliced spliced = Splice(facts, *survey, compiled);
      result.graph = std::move(spliced.graph);
      taken = std::move(spliced.taken);
    }
  }
  result.summary = Summary(compiled, taken);
  result.report = Report(graph, compiled, taken, reasons);
  return result;
}

}  // namespace zentf::rewrites
