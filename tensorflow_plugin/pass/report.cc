#include "tensorflow_plugin/pass/report.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "engine/base/json.h"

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

// By their numbers in TensorFlow's DataType.
constexpr std::string_view kTypeNames[] = {
    "",         "float32",   "float64", "int32",       "uint8",        "int16",   "int8",
    "string",   "complex64", "int64",   "bool",        "qint8",        "quint8",  "qint32",
    "bfloat16", "qint16",    "quint16", "uint16",      "complex128",   "float16", "resource",
    "variant",  "uint32",    "uint64",  "float8_e5m2", "float8_e4m3fn"};

// A reason that blames a type, with the types that the node has.
std::string WithTypes(const StockNode& node, const std::string& reason) {
  const auto blames = [&](std::string_view word) { return reason.find(word) != std::string::npos; };
  if (!std::ranges::any_of(std::array{"type", "rounded", "integers", "float32"}, blames))
    return reason;
  std::set<std::string> types;
  for (const auto& [attribute, value] : node.attributes) {
    const auto number = static_cast<size_t>(node.Type(attribute));
    if (number != 0 && !attribute.starts_with('_'))
      types.insert(StrCat(attribute, "=",
                          number < std::size(kTypeNames) ? std::string(kTypeNames[number])
                                                         : StrCat("type ", number)));
  }
  std::string listed;
  for (const std::string& each : types) listed += StrCat(listed.empty() ? "" : ", ", each);
  return listed.empty() ? reason : StrCat(reason, " (", listed, ")");
}

void AppendItem(std::string& list, std::string_view item) {
  list += StrCat(list.empty() ? "" : ",", item);
}

}  // namespace

std::string Report(const StockGraph& graph, const std::vector<CompiledRegion>& regions,
                   const std::vector<bool>& taken, const std::vector<std::string>& reasons) {
  std::string steps, left, others;
  for (const CompiledRegion& region : regions) {
    for (const FusedStep& step : region.fused) {
      std::string nodes;
      for (const std::string_view name : step.nodes) AppendItem(nodes, JsonString(name));
      AppendItem(steps, StrCat(R"({"node":)", JsonString(step.name), R"(,"op":)",
                               JsonString(step.op), R"(,"nodes":[)", nodes, "]}"));
    }
  }
  for (int id = 0; id < graph.size(); ++id) {
    if (taken[id] || IsPlumbing(graph[id])) continue;
    const std::string reason =
        reasons[id].empty() ? "it is too cheap to gain alone" : WithTypes(graph[id], reasons[id]);
    AppendItem(IsCostly(graph[id]) ? left : others,
               StrCat(R"({"node":)", JsonString(graph[id].name), R"(,"op":)",
                      JsonString(graph[id].op), R"(,"reason":)", JsonString(reason), "}"));
  }
  return StrCat(R"({"taken":[)", steps, R"(],"left":[)", left, R"(],"others":[)", others, "]}");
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
