#include "tensorflow_plugin/pass/report.h"

#include <algorithm>
#include <array>
#include <map>

#include "tensorflow_plugin/lowering/refusals.h"

namespace zentf::pass {
namespace {

using graphdef::StockGraph;
using graphdef::StockNode;

// Whether it does no work of its own.
bool IsPlumbing(const StockNode& node) {
  // Other calls are inlined before they run, and we meet their nodes then.
  if (node.op.ends_with("Call")) return !node.Bool("_XlaMustCompile");
  return node.Is({"Const", "_Arg", "_Retval", "Placeholder", "NoOp", "Identity", "IdentityN",
                  "VarHandleOp", "ReadVariableOp", "DisableCopyOnRead", "Switch", "Merge", "Enter",
                  "Exit", "NextIteration"});
}

// Whether it is of a kind that takes a model's time.
bool IsCostly(const StockNode& node) {
  const auto has = [&](std::string_view part) {
    return node.op.find(part) != std::string_view::npos;
  };
  return std::ranges::any_of(
      std::array{"Call", "MatMul", "Conv2", "Conv3", "Einsum", "Pool", "Softmax", "Norm", "Gather",
                 "Segment", "Resize", "LoopCond", "While"},
      has);
}

}  // namespace

Json Report(const StockGraph& graph, const std::vector<CompiledRegion>& regions,
            const std::vector<bool>& taken, const Reasons& reasons) {
  Json::List steps, left, others;
  for (const CompiledRegion& region : regions) {
    for (const compiler::FusedStep& step : region.fused) steps.push_back(ToJson(step));
  }
  const Refusal too_cheap(Code::kTooCheap, "it is too cheap to gain alone");
  for (int id = 0; id < graph.size(); ++id) {
    if (taken[id] || IsPlumbing(graph[id])) continue;
    (IsCostly(graph[id]) ? left : others)
        .push_back(lowering::DescribeRefusal(graph[id], reasons[id].value_or(too_cheap)));
  }
  return Json::Object({{"taken", steps}, {"left", left}, {"others", others}});
}

std::string Summary(const std::vector<CompiledRegion>& regions, const std::vector<bool>& taken) {
  std::map<std::string, int> counts;
  for (const CompiledRegion& region : regions) {
    for (const compiler::FusedStep& step : region.fused) ++counts[step.op];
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
