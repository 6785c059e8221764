// Gathers elementwise nodes into formulas.
#pragma once

#include <map>
#include <vector>

#include "tensorflow_plugin/graph/builder.h"

namespace zentf::rewrites {

bool TakesEpilogue(const graph::Node& node);

// Elementwise nodes below a value. Nothing else reads that value, or any of theirs but `end`.
struct Tail {
  std::vector<graph::Node*> nodes;
  graph::Value end;
};

// The longest such tail. Unless `may_enlarge`, it stops before a node that repeats its elements.
Tail GrowTail(graph::Value start, bool may_enlarge);

class FormulaBuilder {
 public:
  FormulaBuilder() = default;
  // For an epilogue, whose input 0 is `start` and is not listed among the inputs.
  explicit FormulaBuilder(graph::Value start);

  const graph::Values& inputs() const { return inputs_; }
  int length() const { return static_cast<int>(formula_.size()); }

  bool Knows(graph::Value value) const { return operands_.contains(value); }
  void Bind(graph::Value value, Operand operand) { operands_[value] = operand; }
  // A constant, an earlier result or else a new input.
  Operand OperandOf(graph::Value value);
  Operand Emit(Opcode opcode, std::array<Operand, 3> operands);
  void Append(graph::Node& node);

  Formula Finish(graph::Value end);

 private:
  Operand InputFor(graph::Value value);

  Formula formula_;
  graph::Values inputs_;
  int first_input_ = 0;
  std::map<graph::Value, Operand> operands_;
};

}  // namespace zentf::rewrites
