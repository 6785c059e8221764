#include "onnxruntime_plugin/provider/report.h"

#include <algorithm>
#include <array>
#include <set>

#include "engine/base/text.h"
#include "onnxruntime_plugin/ort/tensors.h"

namespace zentf::onnx {
namespace {

// Whether it is of a kind that takes a model's time.
bool IsCostly(const Node& node) {
  const auto has = [&](std::string_view part) { return node.op.find(part) != std::string::npos; };
  return std::ranges::any_of(
      std::array{"MatMul", "Gemm", "Conv", "Einsum", "Pool", "Softmax", "Norm", "Attention",
                 "Resize", "Loop", "Scan", "LSTM", "GRU", "RNN"},
      has);
}

Json Describe(const Node& node, const Refusal& refusal) {
  std::set<std::string> types;
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const Tensor* tensor : *tensors) {
      if (tensor != nullptr) types.insert(ort::ElementTypeName(tensor->element_type));
    }
  }
  std::string listed;
  for (const std::string& type : types) listed += StrCat(listed.empty() ? " (" : ", ", type);
  return Json::Object(
      {{"node", node.name},
       {"op", node.op},
       {"types", Json::List(types.begin(), types.end())},
       {"code", NameOf(refusal.code)},
       {"reason", refusal.code == Code::kType ? refusal.text + listed + ")" : refusal.text}});
}

}  // namespace

Json ReportOnRest(const Graph& graph, const Partition& partition) {
  Json::List left, others;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const std::optional<Refusal>& refusal = partition.refusals[id];
    if (refusal && !graph.nodes[id].is_assigned)
      (IsCostly(graph.nodes[id]) ? left : others).push_back(Describe(graph.nodes[id], *refusal));
  }
  return Json::Object({{"taken", Json::List()}, {"left", left}, {"others", others}});
}

std::string Summary(const Graph& graph, const Partition& partition) {
  size_t taken = 0;
  for (const auto& region : partition.regions) taken += region.size();
  const size_t regions = partition.regions.size();
  return StrCat("took ", taken, " of ", graph.nodes.size(), " nodes into ", regions,
                regions == 1 ? " region" : " regions");
}

}  // namespace zentf::onnx
