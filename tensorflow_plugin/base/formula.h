// Elementwise arithmetic as data. A formula runs by itself, or on each tile of another kernel's
// result while that tile is in the cache (an epilogue).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace zentf {

// Everything is float32 and broadcasts as in NumPy. Truth values are 0 and 1, so "and" is kMin,
// "or" is kMax and "not" is 1 - a. NaN propagates as it does in TensorFlow's op of the same name.
enum class Opcode : uint8_t {
  // One operand.
  kCopy,
  kNeg,
  kAbs,
  kSquare,
  kSqrt,
  kRsqrt,
  kExp,
  kTanh,
  kSigmoid,
  kSoftplus,
  kErf,
  kErfc,
  kRelu,
  kRelu6,
  kElu,
  kSwish,  // a * sigmoid(a)
  kRoundToBFloat16,
  // Two operands.
  kAdd,
  kBiasAdd,  // kAdd, where b must be a vector as long as a's last axis.
  kAddSame,  // kAdd, where the shapes must be equal, as in AddN.
  kSub,
  kMul,
  kDiv,
  kMax,
  kMin,
  kSquaredDifference,
  kLeakyRelu,  // a > 0 ? a : a * b
  kLess,
  kLessEqual,
  kEqual,
  // Three operands.
  kSelect,  // a != 0 ? b : c
};

constexpr int OperandCount(Opcode opcode) {
  return opcode < Opcode::kAdd ? 1 : opcode < Opcode::kSelect ? 2 : 3;
}

struct Operand {
  enum class Kind : uint8_t { kConstant, kInput, kResult };

  Kind kind = Kind::kConstant;
  int32_t index = 0;  // Of the input, or of the earlier instruction whose result this is.
  float constant = 0;

  static Operand Constant(float value) { return {Kind::kConstant, 0, value}; }
  static Operand Input(int index) { return {Kind::kInput, index, 0}; }
  static Operand Result(int index) { return {Kind::kResult, index, 0}; }
  bool operator==(const Operand&) const = default;
};

struct Instruction {
  Opcode opcode = Opcode::kCopy;
  std::array<Operand, 3> operands = {};
};

// The last instruction gives the value; an empty formula gives input 0.
using Formula = std::vector<Instruction>;

// Bounds the temporaries of a tile, which should stay in L1.
inline constexpr int kMaxFormulaLength = 32;

// One more than the highest input that `formula` reads, and at least 1.
inline int InputCount(const Formula& formula) {
  int count = 1;
  for (const Instruction& instruction : formula) {
    for (const Operand& operand : instruction.operands) {
      if (operand.kind == Operand::Kind::kInput && operand.index >= count) {
        count = operand.index + 1;
      }
    }
  }
  return count;
}

}  // namespace zentf
