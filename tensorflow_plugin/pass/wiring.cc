#include "tensorflow_plugin/pass/wiring.h"

#include <algorithm>
#include <map>
#include <optional>

#include "tensorflow_plugin/lowering/annotations.h"

namespace zentf::pass {
namespace {

using namespace graphdef;
using namespace lowering;
using region_op::Feed;

Port BehindIdentities(const StockGraph& graph, const std::vector<bool>& inside, Port port) {
  while (!inside[port.node] && graph[port.node].Is({"Identity", "IdentityN"}) &&
         port.index < graph[port.node].data_inputs) {
    port = graph[port.node].inputs[port.index];
  }
  return port;
}

std::optional<Feed> FeedFrom(const Facts& facts, Port port) {
  const StockNode& node = facts.graph()[port.node];
  if (node.op == "Const") return Feed{Feed::Kind::kConstant, 0};
  const bool reads = node.op == "ReadVariableOp" && node.data_inputs == 1;
  const int variable = facts[reads ? node.inputs[0].node : port.node].variable;
  if (variable < 0 && node.op != "_Arg") return std::nullopt;
  const int64_t index =
      variable < 0 ? node.Int("index", -1) : facts.graph()[variable].Int(kVariableAttr, -1);
  if (index < 0 || index > INT32_MAX) return std::nullopt;
  return Feed{variable < 0 ? Feed::Kind::kArgument : Feed::Kind::kVariable,
              static_cast<int32_t>(index)};
}

}  // namespace

region_op::Wiring FindWiring(const Facts& facts, const Survey& survey,
                             const CompiledRegion& region) {
  if (!region.seeds.empty()) return {};
  const StockGraph& graph = facts.graph();
  std::vector<bool> inside(graph.size());
  for (const int id : region.nodes) inside[id] = true;
  for (const int id : region.assignments) inside[id] = true;  // A direct call stores the states.

  region_op::Wiring wiring;
  std::map<int64_t, int32_t> results;
  for (int id = 0; id < graph.size(); ++id) {
    const StockNode& node = graph[id];
    if (node.op == "_Arg") {
      wiring.mark = node.Int(kCallAttr, wiring.mark);
    } else if (node.op == "_Retval" && node.data_inputs == 1) {
      const auto result = std::find(region.results.begin(), region.results.end(),
                                    BehindIdentities(graph, inside, node.inputs[0]));
      if (result == region.results.end()) return {};
      results[node.Int("index")] = static_cast<int32_t>(result - region.results.begin());
    } else if (!inside[id] && !survey.entries()[survey.EntryOf(id)].shared &&
               !node.Is(
                   {"Const", "VarHandleOp", "ReadVariableOp", "Identity", "IdentityN", "NoOp"})) {
      return {};
    }
  }
  for (const auto& [index, result] : results) wiring.results.push_back(result);
  for (const InputSource& source : region.inputs) {
    const std::optional<Feed> feed = FeedFrom(facts, BehindIdentities(graph, inside, source.port));
    if (!feed) return {};
    wiring.feeds.push_back(*feed);
  }
  return wiring.mark != 0 ? wiring : region_op::Wiring();
}

}  // namespace zentf::pass
