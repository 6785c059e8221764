// Gathers elementwise nodes into formulas.
#pragma once

#include <map>
#include <vector>

#include "engine/ir/builder.h"

namespace zentf::rules {

bool TakesEpilogue(const ir::Node& node);

// The operands of the quotient, if `value` is one that gives zero where its divisor is zero.
const ir::Values* MatchDivNoNan(ir::Value value);

// Elementwise nodes below a value. Nothing else reads that value, or any of theirs but `end`.
struct Tail {
  std::vector<ir::Node*> nodes;
  ir::Value end;
};

// The longest such tail. Unless `may_enlarge`, it stops before a node that repeats its elements.
Tail GrowTail(ir::Value start, bool may_enlarge);

class FormulaBuilder {
 public:
  FormulaBuilder() = default;
  // For an epilogue, whose input 0 is `start` and is not listed among the inputs.
  explicit FormulaBuilder(ir::Value start);

  const ir::Values& inputs() const { return inputs_; }
  int length() const { return static_cast<int>(formula_.size()); }

  bool Knows(ir::Value value) const { return operands_.contains(value); }
  void Bind(ir::Value value, Operand operand) { operands_[value] = operand; }
  // A constant, an earlier result or else a new input.
  Operand OperandOf(ir::Value value);
  Operand Emit(Opcode opcode, std::array<Operand, 3> operands);
  void Append(ir::Node& node);

  Formula Finish(ir::Value end);

 private:
  Operand InputFor(ir::Value value);

  Formula formula_;
  ir::Values inputs_;
  int first_input_ = 0;
  std::map<ir::Value, Operand> operands_;
};

}  // namespace zentf::rules
