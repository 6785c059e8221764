// The nodes of one scope that is all ours: an iteration of a loop, or a whole graph that stands
// alone. Unlike a region's top level, such a scope may have branches and effects.
#include <algorithm>
#include <set>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {

using namespace graphdef;
using namespace ir;

// What reads a branch's result waits until that branch can grow no further.
void Lowering::LowerWithBranches(std::vector<Unit> units, Branches& branches,
                                 FunctionRef<bool(const StockNode&)> is_loops_merge,
                                 FunctionRef<void(Unit)> lower) {
  const StockGraph& graph = facts_.graph();
  std::set<int> unfinished;
  while (!units.empty() || branches.AnyOpen()) {
    std::vector<Unit> waiting;
    for (const Unit unit : units) {
      const std::vector<int> nodes = graph.NodesOf(unit);
      for (const int id : nodes) unfinished.erase(id);
      const auto waits = [&](int id) {
        return std::ranges::any_of(graph[id].inputs,
                                   [&](Port input) { return unfinished.contains(input.node); });
      };
      const bool merges = !unit.is_frame && graph[unit.index].op == "Merge";
      const bool is_own = merges && is_loops_merge(graph[unit.index]);
      const bool ready = is_own || std::ranges::none_of(nodes, waits);
      ready ? lower(unit) : waiting.push_back(unit);
      if (!ready || (merges && !is_own)) unfinished.insert(nodes.begin(), nodes.end());
    }
    units = std::move(waiting);
    if (!branches.AnyOpen()) break;
    for (const auto& [merge, value] : branches.Close()) {
      lowered_[merge] = {value};
      unfinished.erase(merge);
    }
  }
}

void Lowering::LowerInBranches(Branches& branches, Unit unit) {
  const std::vector<int> nodes = facts_.graph().NodesOf(unit);
  const int id = nodes[0];
  const StockNode& node = facts_.graph()[id];
  try {
    if (!unit.is_frame && node.op == "Merge") {
      Need(node.data_inputs == 2, Code::kControlFlow, "it has a branch with more than two arms");
      return branches.Join(id, ValueOf(node.inputs[0]), ValueOf(node.inputs[1]));
    }
    builder_.SetContext({}, branches.Place(nodes));
    if (unit.is_frame) {
      LowerLoop(unit.index);
    } else if (node.op == "Switch") {
      Need(node.data_inputs == 2, kMalformed);
      lowered_[id] = Values(2, ValueOf(node.inputs[0]));
      branches.Split(id, ValueOf(node.inputs[1]));
    } else if (node.op == "Assert") {
      LowerAssertion(id);
    } else if (node.op == "AssignVariableOp") {
      LowerAssignment(id);
    } else if (node.op == "Const" && ReadText(node.Tensor("value"))) {
      lowered_[id] = {};
    } else {
      LowerNode(id);
    }
  } catch (Refusal& refusal) {
    // In a region a loop is refused whole, and its nodes may then still be taken one by one.
    if (facts_.stands_alone() && refusal.node < 0) refusal.node = id;
    throw;
  }
}

void Lowering::LowerAll() {
  const StockGraph& graph = facts_.graph();
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].op != "VarHandleOp" || !facts_[id].written) continue;
    const Value state = builder_.AddInput(
        TypeFrom({graph[id].Type("dtype"), graph[id].Shape("shape")}), Origin::kData);
    sources_[{InputSource::Kind::kRead, {id, 0}}] = state;
    written_[id] = {{id, 0}, state};
  }
  Branches branches(graph, builder_, checks_, builder_.top());
  LowerWithBranches(
      graph.frame(0).units, branches, [](const StockNode&) { return false; },
      [&](Unit unit) {
        if (unit.is_frame || !graph[unit.index].Is({"_Arg", "_Retval", "VarHandleOp"}))
          LowerInBranches(branches, unit);
      });
  builder_.SetContext({}, builder_.top());
}

}  // namespace zentf::lowering
