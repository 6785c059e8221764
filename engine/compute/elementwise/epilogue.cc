#include "engine/compute/elementwise/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

using microkernels::Source;
using microkernels::Target;
using microkernels::Term;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

int CountReads(std::span<const Instruction> instructions, Operand value) {
  int reads = 0;
  for (const Instruction& instruction : instructions) {
    for (const Operand& operand : instruction.operands) reads += operand == value ? 1 : 0;
  }
  return reads;
}

}  // namespace

const Epilogue& Epilogue::Nothing() {
  static const Epilogue& nothing = *new Epilogue;  // Kernels may still run while the process exits.
  return nothing;
}

Epilogue::Epilogue(const Formula& formula, std::span<const View> inputs) {
  const Dims& shape = *inputs[0].shape;
  if (formula.empty() || Product(shape) == 0) return;
  columns_ = shape.empty() ? 1 : shape.back();
  int first = 0;
  // An absorbed value exists only in registers, so nothing else may read it.
  for (Operand value = Operand::Input(0); first < std::ssize(formula);
       value = Operand::Result(first++)) {
    const auto remaining = std::span(formula).subspan(first);
    if (CountReads(remaining, value) != 1 || !Absorb(formula[first], value, inputs)) break;
  }
  rest_ = Interpreter(formula, first, inputs, shape);
}

bool Epilogue::Absorb(const Instruction& instruction, Operand value, std::span<const View> inputs) {
  const Opcode opcode = instruction.opcode;
  const bool leads = instruction.operands[0] == value;
  if (!leads && instruction.operands[1] != value) return false;
  if (opcode == Opcode::kRelu) return AbsorbClamp(0, kInfinity);
  if (opcode == Opcode::kRelu6) return AbsorbClamp(0, 6);
  if (OperandCount(opcode) != 2) return opcode == Opcode::kCopy;

  const Operand& other = instruction.operands[leads ? 1 : 0];
  if (other.kind == Operand::Kind::kResult) return false;
  const bool constant = other.kind == Operand::Kind::kConstant;
  if (constant && opcode == Opcode::kMax) return AbsorbClamp(other.constant, kInfinity);
  if (constant && opcode == Opcode::kMin) return AbsorbClamp(-kInfinity, other.constant);

  const bool adds =
      opcode == Opcode::kAdd || opcode == Opcode::kBiasAdd || opcode == Opcode::kAddSame;
  const bool affine = adds || opcode == Opcode::kMul || (opcode == Opcode::kSub && leads);
  if (!affine || finish_.clamps || finish_.term_count == microkernels::kMaxTerms) return false;

  using enum Term::Kind;
  Term term = {adds ? kAdd : opcode == Opcode::kMul ? kMultiply : kSubtract, true, &other.constant};
  if (!constant) {
    const View& input = inputs[other.index];
    const int64_t size = Product(*input.shape);
    term = {term.kind, size == 1, input.data};
    if (size != 1 && (size != columns_ || input.shape->back() != size)) {
      if (!adds || finish_.residual != nullptr || size != Product(*inputs[0].shape)) return false;
      term.kind = kAddResidual;
      finish_.residual = input.data;
      finish_.residual_stride = columns_;
    }
  }
  terms_[finish_.term_count++] = term;
  return true;
}

bool Epilogue::AbsorbClamp(float low, float high) {
  if (std::isnan(low) || std::isnan(high)) return false;
  finish_.low = std::clamp(finish_.clamps ? finish_.low : -kInfinity, low, high);
  finish_.high = std::clamp(finish_.clamps ? finish_.high : kInfinity, low, high);
  finish_.clamps = true;
  return true;
}

void Epilogue::Apply(int64_t row, int64_t column, const Source& raw, const Target& tile) const {
  if (raw.data != tile.data || finish_.term_count > 0 || finish_.clamps) {
    ActiveKernels().elementwise.finish(raw, FinishAt(row, column), tile);
  }
  Complete(row, column, tile);
}

}  // namespace zentf::compute
