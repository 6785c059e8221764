// A lowered while loop is Enter -> Merge -> Switch -> body -> NextIteration for each variable, with
// an Exit on the Switch's other output and one LoopCond that steers all the Switches.
#include <algorithm>
#include <set>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// Each level may be lowered several times while its types settle.
constexpr int kMaxNesting = 3;

int LoopsAround(const Scope* scope) {
  return scope->parent == nullptr ? 0 : LoopsAround(scope->parent) + (scope->is_arm() ? 0 : 1);
}

// Forgets what the next value of a variable does not bear out. True if there was any such thing.
bool Relax(Type& assumed, Value next) {
  Need(assumed.dtype == next->dtype, Code::kMalformed, "a variable of the loop changes its type");
  bool changed = assumed.shape && assumed.rank() != next->rank();
  if (changed) assumed.shape.reset();
  for (int axis = 0; axis < assumed.rank(); ++axis) {
    Dim& dim = (*assumed.shape)[axis];
    if (dim.known && dim != next->dim(axis)) {
      dim = Dim::Unknown();
      changed = true;
    }
  }
  return changed;
}

}  // namespace

struct Lowering::Loop {
  struct Variable {
    Value first;
    Port next;
    int state = -1;  // Its place in the state, unless it never changes.
  };

  Loop(const Facts& facts, int frame_index) : graph(facts.graph()), frame(frame_index) {}

  bool Is(Port port, std::string_view op) const {
    return graph[port.node].op == op && graph[port.node].frame == frame;
  }

  // The Merge behind an output of a Switch, or -1.
  int MergeBehind(Port port, int output) const {
    if (!Is(port, "Switch") || port.index != output || graph[port.node].data_inputs != 2 ||
        !Is(graph[port.node].inputs[1], "LoopCond")) {
      return -1;
    }
    const Port data = graph[port.node].inputs[0];
    return Is(data, "Merge") ? data.node : -1;
  }

  bool ComesBackUnchanged(int merge, Port next) const {
    while (Is(next, "Identity") && graph[next.node].data_inputs == 1) {
      next = graph[next.node].inputs[0];
    }
    return MergeBehind(next, 1) == merge;
  }

  // Whether the node's own inputs make it one of the loop's Merges or Switches, and not a branch's.
  bool IsOwn(const StockNode& node) const {
    return node.data_inputs == 2 && (node.op == "Merge" ? Is(node.inputs[1], "NextIteration")
                                                        : node.inputs[1].node == condition);
  }

  const StockGraph& graph;
  const int frame;
  int condition = -1;
  std::map<int, Variable> variables;  // By their Merges.
  std::vector<int> exits;
  Scope* body = nullptr;
  std::vector<int> seeds;    // TensorFlow's variables. They follow the loop's own in the state.
  bool asserts = false;      // Then the last of the state stands for the assertions.
  std::set<int> after_test;  // The nodes that run only once the condition has held.
};

void Lowering::LowerLoop(int frame) {
  NeedFeature(Feature::kLoop);
  const StockGraph& graph = facts_.graph();
  Need(LoopsAround(builder_.scope()) < kMaxNesting, Code::kControlFlow,
       "its loops are nested too deeply");
  Loop loop(facts_, frame);
  Values first;
  for (const auto [id, is_frame] : graph.frame(frame).units) {
    if (is_frame) continue;
    const StockNode& node = graph[id];
    Need(!facts_[id].preserved || node.op == "Exit", Code::kBoundary,
         "a node inside it is fetched");
    if (node.Is({"Enter", "Exit", "LoopCond", "NextIteration"})) {
      Need(node.data_inputs == 1, kMalformed);
    }
    if (node.op == "Enter") lowered_[id] = {ValueOf(node.inputs[0])};
    if (node.op == "Exit") loop.exits.push_back(id);
    if (node.op == "LoopCond") {
      Need(std::exchange(loop.condition, id) < 0, Code::kControlFlow, "it has several conditions");
    }
    if (node.op != "Merge" || !loop.IsOwn(node)) continue;
    Need(loop.Is(node.inputs[0], "Enter") && graph[node.inputs[1].node].data_inputs == 1,
         kMalformed);
    Loop::Variable variable = {ValueOf(node.inputs[0]), graph[node.inputs[1].node].inputs[0]};
    if (!loop.ComesBackUnchanged(id, variable.next)) {
      const DType dtype = variable.first->dtype;
      Need(IsPlain(dtype) || dtype == DType::kList, Code::kType,
           "one of its variables is of a type that we do not handle, such as string or float64");
      variable.state = static_cast<int>(first.size());
      first.push_back(variable.first);
    }
    loop.variables.emplace(id, variable);
  }
  Need(loop.condition >= 0 && !first.empty(), kMalformed);
  const int first_seed = static_cast<int>(first.size());
  loop.seeds = CarrySeeds(frame);
  if (!in_loop()) carried_ = loop.seeds;
  for (const int variable : loop.seeds) first.push_back(written_[variable].value);
  loop.asserts = std::ranges::any_of(graph.NodesOf({frame, true}),
                                     [&](int id) { return graph[id].op == "Assert"; });
  if (loop.asserts) first.push_back(builder_.Scalar(1, DType::kBool));

  // The shapes are assumed to be those of the first state until an iteration shows otherwise.
  std::vector<Type> types;
  for (const Value value : first) types.push_back({value->dtype, value->shape});
  const auto set_seeds = [&](Node& state) {
    int port = first_seed;
    for (const int variable : loop.seeds) written_[variable].value = state.output(port++);
  };
  Scope* const outer = builder_.scope();
  Values inputs;
  for (int attempt = 0; inputs.empty(); ++attempt) {
    for (Type& type : types) {
      if (attempt == 3 && type.shape) type.shape->assign(type.rank(), Dim::Unknown());
      if (attempt == 4) type.shape.reset();
    }
    builder_.SetContext({}, outer);
    loop.body = builder_.OpenLoop(types);
    set_seeds(*loop.body->state);
    const Values next = LowerIteration(loop);
    inputs = first;
    inputs.push_back(ValueOf({loop.condition, 0}));
    inputs.insert(inputs.end(), next.begin(), next.end());
    bool settled = true;
    for (size_t i = 0; i < next.size(); ++i) settled &= !Relax(types[i], next[i]);
    if (!settled) inputs.clear();
  }

  builder_.SetContext({}, outer);
  if (!facts_.stands_alone()) {
    const Iteration iteration = {*loop.body->state,
                                 first,
                                 inputs[first.size()],
                                 {inputs.end() - std::ssize(first), inputs.end()}};
    ShareVariablesWithHost(loop, iteration, first_seed);
  }

  const std::string_view name = graph[loop.condition].name;
  builder_.SetContext(name.substr(0, name.rfind("/LoopCond")), outer);
  Node& result = builder_.CloseLoop(loop.body, inputs, types);
  set_seeds(result);
  if (!in_loop()) carried_.clear();
  if (loop.asserts) checks_.Add(result.output(static_cast<int>(first.size()) - 1));
  for (const int exit : loop.exits) {
    const int merge = loop.MergeBehind(graph[exit].inputs[0], 0);
    Need(merge >= 0, kMalformed);
    const Loop::Variable& variable = loop.variables.at(merge);
    const Value last = variable.state < 0 ? variable.first : result.output(variable.state);
    Need(IsPlain(last->dtype) || last->dtype == DType::kList ||
             !(graph[exit].has_readers() || facts_[exit].fetched),
         Code::kType, "we do not handle the type of a result");
    lowered_[exit] = {last};
  }
}

// TensorFlow's other threads use the same variables while the loop runs.
void Lowering::ShareVariablesWithHost(const Loop& loop, const Iteration& iteration,
                                      int first_seed) {
  std::set<Value> variables;
  for (const auto& [source, value] : sources_) {
    const bool variable =
        source.kind == InputSource::Kind::kRead || source.kind == InputSource::Kind::kTable;
    const bool is_seed = std::ranges::count(carried_, facts_[source.port.node].variable) > 0;
    if (variable && !is_seed) variables.insert(value);
  }
  Need(!MayWaitFor(builder_, iteration, variables), Code::kVariable,
       "it may be waiting for a variable to change");
  Need(loop.seeds.empty() || !loop.asserts, Code::kVariable,
       "it advances a seed and may fail an assertion");
  int port = first_seed;
  for (const int variable : loop.seeds) ReserveSeeds(written_[variable], iteration, port++);
}

// Gives the next state.
Values Lowering::LowerIteration(Loop& loop) {
  const StockGraph& graph = facts_.graph();
  Branches branches(graph, builder_, checks_, loop.body);
  LowerWithBranches(
      graph.frame(loop.frame).units, branches,
      [&](const StockNode& merge) { return loop.IsOwn(merge); },
      [&](Unit unit) { LowerInIteration(loop, branches, unit); });

  builder_.SetContext({}, loop.body);
  Values next;
  for (const auto& [merge, variable] : loop.variables) {
    if (variable.state < 0) continue;
    next.resize(std::max<size_t>(next.size(), variable.state + 1));
    next[variable.state] = ValueOf(variable.next);
  }
  for (const int variable : loop.seeds) next.push_back(written_[variable].value);
  if (loop.asserts) next.push_back(checks_.Take(builder_, loop.body));
  return next;
}

void Lowering::LowerInIteration(Loop& loop, Branches& branches, Unit unit) {
  const StockGraph& graph = facts_.graph();
  const std::vector<int> nodes = graph.NodesOf(unit);
  const int id = nodes[0];
  const StockNode& node = graph[id];
  const auto follows_test = [&](int each) {
    return std::ranges::any_of(graph[each].inputs, [&](Port input) {
      return loop.after_test.contains(input.node) || loop.MergeBehind(input, 1) >= 0;
    });
  };
  const auto has_effect = [&](int each) { return graph[each].Is({"Assert", "AssignVariableOp"}); };
  const bool is_own = !unit.is_frame && node.Is({"Merge", "Switch"}) && loop.IsOwn(node);
  if (!is_own && std::ranges::any_of(nodes, follows_test)) {
    loop.after_test.insert(nodes.begin(), nodes.end());
  } else {
    Need(std::ranges::none_of(nodes, has_effect), Code::kControlFlow, "its condition has effects");
  }

  if (is_own && node.op == "Merge") {
    const Loop::Variable& variable = loop.variables.at(id);
    lowered_[id] = {variable.state < 0 ? variable.first : loop.body->state->output(variable.state)};
    return;
  }
  if (!is_own && (unit.is_frame || !node.Is({"Enter", "Exit", "LoopCond", "NextIteration"})))
    return LowerInBranches(branches, unit);
  Need(branches.Place(nodes) == loop.body, Code::kControlFlow, "its branches are not well nested");
  builder_.SetContext({}, loop.body);
  if (node.op == "Switch") lowered_[id] = Values(2, ValueOf(node.inputs[0]));
  if (node.op == "LoopCond") lowered_[id] = {ValueOf(node.inputs[0])};
  if (node.op == "NextIteration") lowered_[id] = {};
}

}  // namespace zentf::lowering
