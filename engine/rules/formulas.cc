#include "engine/rules/formulas.h"

#include <algorithm>
#include <set>

#include "engine/base/settings.h"
#include "engine/ir/pattern.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using namespace ir::pattern;

constexpr size_t kMaxNodes = kMaxFormulaLength;

// Null if the operation has none. As const as the operation is.
template <typename Operation>
auto* EpilogueOf(Operation& operation) {
  using Pointer = std::conditional_t<std::is_const_v<Operation>, const Formula*, Formula*>;
  return std::visit(
      [](auto& alternative) -> Pointer {
        if constexpr (requires { alternative.epilogue; }) return &alternative.epilogue;
        return nullptr;
      },
      operation);
}

struct ByPosition {
  bool operator()(const Node* a, const Node* b) const {
    return std::pair(a->position, a->id) < std::pair(b->position, b->id);
  }
};

}  // namespace

bool TakesEpilogue(const Node& node) { return node.operation && EpilogueOf(*node.operation); }

const Values* MatchDivNoNan(Value value) {
  Value divisor, quotient, dividend;
  const bool fits =
      Matches(value, Op(Opcode::kSelect, Op(Opcode::kEqual, Capture(divisor), Scalar(0)), Scalar(0),
                        Capture(quotient, Op(Opcode::kDiv, Capture(dividend), Equal(divisor)))));
  return fits ? &quotient.node->inputs : nullptr;
}

// Readers are taken in topological order, so a node that depends on the tail through anything but
// the tail is never reached.
Tail GrowTail(Value start, bool may_enlarge) {
  Tail best = {{}, start};
  std::vector<Node*> taken;
  std::multiset<Node*, ByPosition> reads(start->users.begin(), start->users.end());
  while (!reads.empty() && taken.size() < kMaxNodes) {
    Node* node = *reads.begin();
    if (!OpcodeOf(*node) || node->scope != start.node->scope) break;
    const Value value = node->output();
    if (!may_enlarge && IsSmaller(start, value)) break;
    reads.erase(node);
    taken.push_back(node);
    if (reads.empty()) best = {taken, value};
    reads.insert(value->users.begin(), value->users.end());
  }
  return best;
}

FormulaBuilder::FormulaBuilder(Value start) : first_input_(1) { Bind(start, Operand::Input(0)); }

Operand FormulaBuilder::InputFor(Value value) {
  const auto [known, added] =
      operands_.emplace(value, Operand::Input(first_input_ + static_cast<int>(inputs_.size())));
  if (added) inputs_.push_back(value);
  return known->second;
}

Operand FormulaBuilder::OperandOf(Value value) {
  const std::optional<float> scalar = ScalarOf(value);
  return scalar ? Operand::Constant(*scalar) : InputFor(value);
}

Operand FormulaBuilder::Emit(Opcode opcode, std::array<Operand, 3> operands) {
  if (opcode == Opcode::kCopy) return operands[0];  // Inputs are converted in any case.
  formula_.push_back({opcode, operands});
  return Operand::Result(length() - 1);
}

void FormulaBuilder::Append(Node& node) {
  const Opcode opcode = *OpcodeOf(node);
  // Shapes are checked on tensors, and every formula has an input.
  const bool as_tensors =
      ChecksShapes(opcode) || std::all_of(node.inputs.begin(), node.inputs.end(), ScalarOf);
  std::array<Operand, 3> operands = {};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    operands[i] = as_tensors ? InputFor(node.inputs[i]) : OperandOf(node.inputs[i]);
  }
  Bind(node.output(), Emit(opcode, operands));
}

Formula FormulaBuilder::Finish(Value end) {
  const Operand last = operands_.at(end);
  const bool implied = formula_.empty() ? first_input_ == 1 && last == Operand::Input(0)
                                        : last == Operand::Result(length() - 1);
  if (!implied) formula_.push_back({Opcode::kCopy, {last}});
  return formula_;
}

// f(Layer(x)) -> Layer(x) with the epilogue f
Value FuseEpilogue(Builder& builder, Node& node) {
  if (!TakesEpilogue(node)) return {};
  const Tail tail = GrowTail(node.output(), false);
  if (tail.nodes.empty()) return {};
  FormulaBuilder formula(node.output());
  for (Node* member : tail.nodes) formula.Append(*member);
  schema::Operation operation = *node.operation;
  *EpilogueOf(operation) = formula.Finish(tail.end);
  Values inputs = node.inputs;
  inputs.insert(inputs.end(), formula.inputs().begin(), formula.inputs().end());
  builder.Replace(tail.end, builder.AddLike(std::move(operation), inputs, {tail.end}).output());
  return {};
}

// Grows a formula upward from its last node. Arithmetic on smaller operands stays apart, since the
// formula would repeat it, and so does arithmetic on weights, which is done only once.
Value MergeFormulas(Builder& builder, Node& node) {
  if (!OpcodeOf(node)) return {};
  const Value end = node.output();
  std::set<Node*, ByPosition> members, candidates = {&node};
  const size_t limit = builder.Enabled(Feature::kElementwise) ? kMaxNodes : 1;
  while (!candidates.empty() && members.size() < limit) {
    Node* next = candidates.extract(std::prev(candidates.end())).value();
    const std::vector<Node*>& users = next->outputs[0].users;
    const auto is_member = [&](Node* user) { return members.contains(user); };
    if (next != &node && !std::all_of(users.begin(), users.end(), is_member)) continue;
    members.insert(next);
    for (const Value input : next->inputs) {
      if (OpcodeOf(*input.node) && input.node->scope == node.scope &&
          IsFixed(input) == IsFixed(end) && !IsSmaller(input, end)) {
        candidates.insert(input.node);
      }
    }
  }
  FormulaBuilder formula;
  for (Node* member : members) formula.Append(*member);
  const schema::Elementwise merged = {formula.Finish(end)};
  return builder.AddLike(merged, formula.inputs(), {end}).output();
}

}  // namespace zentf::rules
