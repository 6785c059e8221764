// The effects that a loop may have: assertions, and advancing a seed. A region is a pure function,
// so each becomes a variable of the loop, and in the end a result.
#include <algorithm>

#include "tensorflow_plugin/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// Other threads see such a variable change only when the loop has ended. That suits a seed or a
// count, but not the weights of a training loop.
bool IsLikeSeed(const Type& type) {
  return IsIntegral(type.dtype) && type.rank() >= 0 && type.rank() <= 1 &&
         std::ranges::all_of(*type.shape, [](const Dim& dim) {
           return dim.offset >= 0 && dim.offset <= kMaxFollowedElements;
         });
}

}  // namespace

std::vector<int> Lowering::CarryVariables(int frame) {
  const StockGraph& graph = facts_.graph();
  std::map<int, Port> handles;
  std::map<int, DType> read, assigned;
  for (const auto [id, is_frame] : graph.frame(frame).units) {
    if (is_frame || graph[id].data_inputs == 0) continue;
    const StockNode& node = graph[id];
    const int variable = facts_[node.inputs[0].node].variable;
    if (variable < 0) continue;
    if (node.op == "Enter") handles.emplace(variable, node.inputs[0]);
    if (node.op == "ReadVariableOp") read[variable] = node.Type("dtype");
    if (node.op == "AssignVariableOp") assigned[variable] = node.Type("dtype");
  }
  std::vector<int> variables;
  for (const auto& [variable, dtype] : assigned) {
    Need(!in_loop() && handles.contains(variable) && read[variable] == dtype &&
             graph[variable].device == device_,
         "it writes to a variable");
    const Port handle = handles[variable];
    const Type type = TypeFrom({dtype, facts_.VariableShape(handle)});
    Need(IsLikeSeed(type), "it writes to a variable that is not a seed or a count");
    Write& write = writes_[variable];
    write.handle = handle;
    if (!write.value) {
      Value& input = sources_[{Source::Kind::kRead, handle}];
      if (!input) input = builder_.AddInput(Trusted(type, trust_, true), Origin::kData);
      write.value = input;
    }
    variables.push_back(variable);
  }
  return variables;
}

void Lowering::LowerAssignment(int id) {
  const StockNode& node = facts_.graph()[id];
  Need(node.data_inputs == 2, "it has the wrong number of inputs");
  const int variable = facts_[node.inputs[0].node].variable;
  Need(builder_.scope()->depth == 1 && std::ranges::count(carried_, variable) > 0,
       "it writes to a variable in a branch or an inner loop");
  Value& value = writes_[variable].value;
  const Value next = ValueOf(node.inputs[1]);
  Need(next->dtype == value->dtype && (trust_ != Trust::kEverything || SameShape(next, value)),
       "it may change the shape of a variable");
  value = next;
  lowered_[id] = {};
}

void Lowering::LowerAssertion(int id) {
  const StockGraph& graph = facts_.graph();
  const StockNode& node = graph[id];
  Need(node.data_inputs > 0, "it has the wrong number of inputs");
  lowered_[id] = {};
  Values inputs = {ValueOf(node.inputs[0])};
  if (ScalarOf(inputs[0]) == 1) return;
  schema::Assert assertion = {{""}, node.Int("summarize", 3)};
  for (int i = 1; i < node.data_inputs; ++i) {
    const StockNode& shown = graph[node.inputs[i].node];
    assertion.texts.back() += i == 1 ? "[" : " [";
    if (const auto text = shown.op == "Const" ? ReadText(shown.Tensor("value")) : std::nullopt) {
      assertion.texts.back() += StrCat(*text, "]");
    } else {
      inputs.push_back(ValueOf(node.inputs[i]));
      assertion.texts.emplace_back("]");
    }
  }
  for (const Value input : inputs) Need(IsPlain(input->dtype), "we do not handle its type");
  builder_.SetContext(node.name, builder_.scope());
  checks_.Add(builder_.Add(assertion, inputs));
}

Lowering::Effects Lowering::TakeEffects() {
  Effects effects;
  for (const auto& [variable, write] : writes_) {
    effects.handles.push_back(write.handle);
    effects.values.push_back(write.value);
  }
  if (checks_.AnyIn(builder_.top()))
    effects.values.push_back(checks_.Take(builder_, builder_.top()));
  return effects;
}

}  // namespace zentf::lowering
