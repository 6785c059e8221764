// A lowered while loop is Enter -> Merge -> Switch -> body -> NextIteration for each variable, with
// an Exit on the Switch's other output and one LoopCond that steers all the Switches.
#include <algorithm>
#include <set>
#include <span>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// Each level may be lowered several times while its types settle.
constexpr int kMaxNesting = 3;

// Forgets what the next value of a variable does not bear out. True if there was any such thing.
bool Relax(Type& assumed, Value next) {
  Need(assumed.dtype == next->dtype, "a variable of the loop changes its type");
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

// Anything but an array of floats, which is taken for weights.
bool MayBeFlag(Value value) {
  return !IsFloating(value->dtype) || !value->shape || value->shape == Shape(value->rank(), 1);
}

// Whether one of `values` steers the loop, at once or by way of its state.
bool Steers(const std::set<Value>& values, const Node& state, Value condition,
            std::span<const Value> next) {
  std::set<Value> seen = {condition};
  for (Values pending = {condition}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (values.contains(value)) return true;
    if (value.node->id < state.id) continue;
    for (const Value input :
         value.node == &state ? next.subspan(value.port, 1) : std::span(value.node->inputs)) {
      if (seen.insert(input).second) pending.push_back(input);
    }
  }
  return false;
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
    if (!Is(port, "Switch") || port.index != output || graph[port.node].data_inputs != 2) return -1;
    const Port data = graph[port.node].inputs[0];
    return Is(data, "Merge") ? data.node : -1;
  }

  bool ComesBackUnchanged(int merge, Port next) const {
    while (Is(next, "Identity") && graph[next.node].data_inputs == 1) {
      next = graph[next.node].inputs[0];
    }
    return MergeBehind(next, 1) == merge;
  }

  const StockGraph& graph;
  const int frame;
  int condition = -1;
  std::map<int, Variable> variables;  // By their Merges.
  std::vector<int> exits;
  Scope* body = nullptr;
};

void Lowering::LowerLoop(int frame) {
  NeedFeature(Feature::kLoop);
  Need(builder_.scope()->depth < kMaxNesting, "its loops are nested too deeply");
  const StockGraph& graph = facts_.graph();
  Loop loop(facts_, frame);
  Values first;
  std::vector<Type> types;
  for (const auto [id, is_frame] : graph.frame(frame).units) {
    if (is_frame) continue;
    const StockNode& node = graph[id];
    Need(!facts_[id].preserved || node.op == "Exit", "a node inside it is fetched");
    if (node.Is({"Enter", "Exit", "LoopCond", "NextIteration"})) {
      Need(node.data_inputs == 1, "it is malformed");
    }
    if (node.op == "Enter") lowered_[id] = {ValueOf(node.inputs[0])};
    if (node.op == "Exit") loop.exits.push_back(id);
    if (node.op == "LoopCond") {
      Need(std::exchange(loop.condition, id) < 0, "it has several conditions");
    }
    if (node.op != "Merge") continue;
    Need(node.data_inputs == 2 && loop.Is(node.inputs[0], "Enter") &&
             loop.Is(node.inputs[1], "NextIteration") &&
             graph[node.inputs[1].node].data_inputs == 1,
         "it has a branch inside");
    Loop::Variable variable = {ValueOf(node.inputs[0]), graph[node.inputs[1].node].inputs[0]};
    if (!loop.ComesBackUnchanged(id, variable.next)) {
      const DType dtype = variable.first->dtype;
      Need(IsPlain(dtype) || dtype == DType::kList, "we do not handle the type of its state");
      variable.state = static_cast<int>(first.size());
      first.push_back(variable.first);
      types.push_back({dtype, variable.first->shape});
    }
    loop.variables.emplace(id, variable);
  }
  Need(loop.condition >= 0 && !first.empty(), "it is malformed");

  // The shapes are assumed to be those of the first state until an iteration shows otherwise.
  Scope* const outer = builder_.scope();
  Values inputs;
  for (int attempt = 0; inputs.empty(); ++attempt) {
    for (Type& type : types) {
      if (attempt == 3 && type.shape) type.shape->assign(type.rank(), Dim::Unknown());
      if (attempt == 4) type.shape.reset();
    }
    builder_.SetContext({}, outer);
    loop.body = builder_.OpenLoop(types);
    LowerIteration(loop);
    inputs = first;
    inputs.push_back(ValueOf({loop.condition, 0}));
    inputs.resize(2 * first.size() + 1);
    bool settled = true;
    for (const auto& [merge, variable] : loop.variables) {
      if (variable.state < 0) continue;
      const Value next = ValueOf(variable.next);
      inputs[first.size() + 1 + variable.state] = next;
      settled &= !Relax(types[variable.state], next);
    }
    if (!settled) inputs.clear();
  }

  // We read a variable once, before the loop, so we would never see another thread change it.
  std::set<Value> flags;
  for (const auto& [source, value] : sources_) {
    const bool variable = source.kind == Source::Kind::kRead || source.kind == Source::Kind::kTable;
    if (variable && MayBeFlag(value)) flags.insert(value);
  }
  Need(
      !Steers(flags, *loop.body->state, inputs[first.size()], std::span(inputs).last(first.size())),
      "it may be waiting for a variable to change");

  const std::string_view name = graph[loop.condition].name;
  builder_.SetContext(name.substr(0, name.rfind("/LoopCond")), outer);
  Node& result = builder_.CloseLoop(loop.body, inputs, types);
  for (const int exit : loop.exits) {
    const int merge = loop.MergeBehind(graph[exit].inputs[0], 0);
    Need(merge >= 0, "it is malformed");
    const Loop::Variable& variable = loop.variables.at(merge);
    const Value last = variable.state < 0 ? variable.first : result.output(variable.state);
    Need(IsPlain(last->dtype) || last->dtype == DType::kList ||
             !(graph[exit].has_readers() || facts_[exit].fetched),
         "we do not handle the type of a result");
    lowered_[exit] = {last};
  }
}

void Lowering::LowerIteration(Loop& loop) {
  const StockGraph& graph = facts_.graph();
  for (const auto [id, is_frame] : graph.frame(loop.frame).units) {
    builder_.SetContext({}, loop.body);
    if (is_frame) {
      LowerLoop(id);
      continue;
    }
    const StockNode& node = graph[id];
    if (node.op == "Merge") {
      const Loop::Variable& variable = loop.variables.at(id);
      lowered_[id] = {variable.state < 0 ? variable.first
                                         : loop.body->state->output(variable.state)};
    } else if (node.op == "LoopCond") {
      lowered_[id] = {ValueOf(node.inputs[0])};
    } else if (node.op == "Switch") {
      Need(node.data_inputs == 2 && node.inputs[1].node == loop.condition,
           "it has a branch inside");
      lowered_[id] = Values(2, ValueOf(node.inputs[0]));
    } else if (node.op == "NextIteration") {
      lowered_[id] = {};
    } else if (!node.Is({"Enter", "Exit"})) {
      LowerNode(id);
    }
  }
}

}  // namespace zentf::lowering
