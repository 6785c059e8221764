#include "tensorflow_plugin/pass/sums.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tensorflow_plugin/lowering/placement.h"

namespace zentf::pass {
namespace {

using namespace graphdef;

// A sum of more terms, as of gradients, does save memory by taking them one at a time.
constexpr size_t kMostTerms = 8;

struct Sum {
  std::vector<std::string> inputs;
  std::set<int> helpers;
};

// Destroy(Assign(TemporaryVariable, ZerosLike(a term)), after an AssignAdd of each term)
std::optional<Sum> MatchSum(const StockGraph& graph, int id, const lowering::Request& request) {
  const StockNode& end = graph[id];
  if (end.op != "DestroyTemporaryVariable" || end.data_inputs != 1 || !IsFloating(end.Type("T")) ||
      !lowering::IsCpu(end.device)) {
    return std::nullopt;
  }
  const int start = end.inputs[0].node;
  const StockNode& assign = graph[start];
  if (assign.op != "Assign" || assign.data_inputs != 2) return std::nullopt;
  const auto [variable, zeros] = std::pair(assign.inputs[0].node, assign.inputs[1].node);
  if (graph[variable].op != "TemporaryVariable" || graph[zeros].op != "ZerosLike" ||
      graph[zeros].data_inputs != 1) {
    return std::nullopt;
  }

  Sum sum = {{}, {variable, zeros, start}};
  std::map<std::string_view, int> additions;  // Their names are numbered in the terms' order.
  for (const Port input : std::span(end.inputs).subspan(1)) {
    const StockNode& add = graph[input.node];
    if (add.op == "AssignAdd" && add.data_inputs == 2 && add.inputs[0].node == start)
      additions.emplace(add.name, input.node);
  }
  bool has_shape = false;
  for (const auto& [name, add] : additions) {
    sum.helpers.insert(add);
    sum.inputs.emplace_back(graph[add].input_names[1]);
    has_shape |= graph[add].inputs[1] == graph[zeros].inputs[0];
  }
  const auto is_inside = [&](int node) { return node == id || sum.helpers.contains(node); };
  const auto is_private = [&](int helper) {
    return std::ranges::all_of(graph[helper].uses, is_inside, &Use::node) &&
           std::ranges::count(request.preserved, graph[helper].name) == 0;
  };
  const auto is_outer_term = [&](const auto& add) {
    return !is_inside(graph[add.second].inputs[1].node);
  };
  if (!has_shape || additions.size() > kMostTerms ||
      !std::ranges::all_of(sum.helpers, is_private) ||
      !std::ranges::all_of(additions, is_outer_term)) {
    return std::nullopt;
  }
  return sum;
}

// What the nodes of the sum wait for outside it, other than its terms.
std::vector<std::string> ControlsOf(const StockGraph& graph, int id, const Sum& sum) {
  std::set<int> nodes = sum.helpers, awaited;
  nodes.insert(id);
  for (const int node : nodes) {
    for (const Port input : std::span(graph[node].inputs).subspan(graph[node].data_inputs))
      awaited.insert(input.node);
  }
  for (const int node : nodes) {
    awaited.erase(node);
    for (const Port input : std::span(graph[node].inputs).first(graph[node].data_inputs))
      awaited.erase(input.node);
  }
  std::vector<std::string> controls;
  controls.reserve(awaited.size());
  for (const int node : awaited) controls.push_back(StrCat("^", graph[node].name));
  return controls;
}

}  // namespace

std::optional<std::string> RestoreSums(const StockGraph& graph, const lowering::Request& request) {
  std::map<int, std::string> replaced;  // By nothing, for the helpers.
  for (int id = 0; id < graph.size(); ++id) {
    const std::optional<Sum> sum = MatchSum(graph, id, request);
    if (!sum) continue;
    for (const int helper : sum->helpers) replaced[helper] = "";
    std::vector<std::string> inputs = ControlsOf(graph, id, *sum);
    inputs.insert(inputs.begin(), sum->inputs.begin(), sum->inputs.end());
    replaced[id] = NodeWriter(graph[id].name, "AddN", graph[id].device)
                       .Inputs(inputs)
                       .Int("N", std::ssize(sum->inputs))
                       .Type("T", graph[id].Type("T"))
                       .message();
  }
  if (replaced.empty()) return std::nullopt;
  wire::Writer restored;
  for (int id = 0; id < graph.size(); ++id) {
    const auto found = replaced.find(id);
    const std::string_view node = found == replaced.end() ? graph[id].message : found->second;
    if (!node.empty()) AppendNode(restored, node);
  }
  for (const std::string_view field : graph.other_fields()) restored.Raw(field);
  return restored.Release();
}

}  // namespace zentf::pass
