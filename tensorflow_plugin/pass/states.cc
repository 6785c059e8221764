#include "tensorflow_plugin/pass/states.h"

#include <algorithm>
#include <unordered_set>

namespace zentf::pass {

using namespace graphdef;
using namespace lowering;

void FindStates(const Facts& facts, CompiledRegion& region) {
  const StockGraph& graph = facts.graph();
  if (!region.seeds.empty()) return;
  std::unordered_set<int> over(region.nodes.begin(), region.nodes.end());  // When the region ends.
  over.insert(region.controls.begin(), region.controls.end());
  for (const InputSource& source : region.inputs) over.insert(source.port.node);

  const auto waits_for_nothing_else = [&](const StockNode& assignment) {
    return std::all_of(assignment.inputs.begin() + 2, assignment.inputs.end(),
                       [&](Port control) { return over.contains(control.node); });
  };
  for (int32_t input = 0; input < std::ssize(region.inputs); ++input) {
    const auto [kind, port] = region.inputs[input];
    const StockNode& read = graph[port.node];
    if (kind != InputSource::Kind::kTensor || read.op != "ReadVariableOp" ||
        read.data_inputs != 1 || facts[port.node].may_be_fed) {
      continue;
    }
    const Port handle = read.inputs[0];
    const DeclaredShape shape = facts.VariableShape(handle);
    if (!shape || std::ranges::count(*shape, -1) > 0) continue;
    for (const Use use : graph[handle.node].uses) {
      const StockNode& assignment = graph[use.node];
      if (assignment.op != "AssignVariableOp" || assignment.data_inputs != 2 ||
          assignment.inputs[0] != handle || facts[use.node].obstacle ||
          assignment.device != graph[region.nodes[0]].device) {
        continue;
      }
      const auto result = static_cast<int32_t>(
          std::ranges::find(region.results, assignment.inputs[1]) - region.results.begin());
      if (result == std::ssize(region.results) || !waits_for_nothing_else(assignment) ||
          std::ranges::count(region.module.states, result, &schema::State::result) > 0) {
        continue;
      }
      region.module.states.push_back({input, result});
      region.assignments.push_back(use.node);
      break;
    }
  }
}

}  // namespace zentf::pass
