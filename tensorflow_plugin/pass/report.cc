#include "tensorflow_plugin/pass/report.h"

#include <algorithm>
#include <map>

#include "tensorflow_plugin/base/json.h"

namespace zentf::pass {
namespace {

using graphdef::StockGraph;
using graphdef::StockNode;

// Whether a user would want to know why the node stayed with TensorFlow.
bool IsWorthReporting(const StockNode& node) {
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

}  // namespace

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
    if (taken[id] || !IsWorthReporting(graph[id])) continue;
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

}  // namespace zentf::pass
