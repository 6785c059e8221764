// Elementwise arithmetic as data. A formula runs by itself, or on each tile of another kernel's
// result while that tile is in the cache (an epilogue).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/base/reflection.h"

namespace zentf {

// What an instruction asks of its operands' shapes.
enum class Shapes : uint8_t {
  kBroadcast,  // As in NumPy.
  kBias,       // b is a vector as long as a's last axis.
  kEqual,
};

// X(name, operands, cycles for each vector, shapes). Everything is float32. Truth values are 0 and
// 1, so "and" is kMin, "or" is kMax and "not" is 1 - a. NaN propagates as it does in TensorFlow's
// op of the same name.
#define ZENTF_OPCODES(X)                                                                 \
  X(Copy, 1, 2, kBroadcast)                                                              \
  X(Neg, 1, 2, kBroadcast)                                                               \
  X(Abs, 1, 2, kBroadcast)                                                               \
  X(Square, 1, 2, kBroadcast)                                                            \
  X(Sqrt, 1, 12, kBroadcast)                                                             \
  X(Rsqrt, 1, 12, kBroadcast)                                                            \
  X(Exp, 1, 12, kBroadcast)                                                              \
  X(Log, 1, 12, kBroadcast)                                                              \
  X(Expm1, 1, 24, kBroadcast)                                                            \
  X(Log1p, 1, 24, kBroadcast)                                                            \
  X(Sin, 1, 30, kBroadcast)                                                              \
  X(Cos, 1, 30, kBroadcast)                                                              \
  X(Floor, 1, 3, kBroadcast)                                                             \
  X(Tanh, 1, 12, kBroadcast)                                                             \
  X(Sigmoid, 1, 12, kBroadcast)                                                          \
  X(Softplus, 1, 12, kBroadcast)                                                         \
  X(Erf, 1, 12, kBroadcast)                                                              \
  X(Erfc, 1, 12, kBroadcast)                                                             \
  X(Relu, 1, 2, kBroadcast)                                                              \
  X(Relu6, 1, 2, kBroadcast)                                                             \
  X(Elu, 1, 12, kBroadcast)                                                              \
  X(Swish, 1, 12, kBroadcast) /* a * sigmoid(a) */                                       \
  X(RoundToBFloat16, 1, 2, kBroadcast)                                                   \
  X(RoundToFloat16, 1, 3, kBroadcast)                                                    \
  X(Round, 1, 2, kBroadcast)    /* Ties go to even. */                                   \
  X(Truncate, 1, 2, kBroadcast) /* As a cast to int32 and back. */                       \
  X(Add, 2, 2, kBroadcast)                                                               \
  X(BiasAdd, 2, 2, kBias)                                                                \
  X(AddSame, 2, 2, kEqual) /* As in AddN. */                                             \
  X(Sub, 2, 2, kBroadcast)                                                               \
  X(Mul, 2, 2, kBroadcast)                                                               \
  X(Div, 2, 12, kBroadcast)                                                              \
  X(Pow, 2, 100, kBroadcast)                                                             \
  X(Max, 2, 2, kBroadcast)                                                               \
  X(Min, 2, 2, kBroadcast)                                                               \
  X(SquaredDifference, 2, 2, kBroadcast)                                                 \
  X(Hypot, 2, 24, kBroadcast)    /* sqrt(a * a + b * b), with no overflow on the way. */ \
  X(LeakyRelu, 2, 2, kBroadcast) /* a > 0 ? a : a * b */                                 \
  X(Less, 2, 2, kBroadcast)                                                              \
  X(LessEqual, 2, 2, kBroadcast)                                                         \
  X(Equal, 2, 2, kBroadcast)                                                             \
  X(HardSwish, 3, 3, kBroadcast)    /* a * (relu6(a + 3) * b) * c */                     \
  X(ToByteSteps, 3, 14, kBroadcast) /* clamp(round(a / b), c, c + 255) */                \
  X(Select, 3, 2, kBroadcast)       /* a != 0 ? b : c */                                 \
  X(SelectSame, 3, 2, kEqual)       /* As in Select, which is older than SelectV2. */

enum class Opcode : uint8_t {
#define ZENTF_ENUMERATE(name, ...) k##name,
  ZENTF_OPCODES(ZENTF_ENUMERATE)
#undef ZENTF_ENUMERATE
};

struct OpcodeInfo {
  std::string_view name;
  int operands;
  int cycles;
  Shapes shapes;
};

inline constexpr OpcodeInfo kOpcodes[] = {
#define ZENTF_DESCRIBE(name, operands, cycles, shapes) {#name, operands, cycles, Shapes::shapes},
    ZENTF_OPCODES(ZENTF_DESCRIBE)
#undef ZENTF_DESCRIBE
};

constexpr const OpcodeInfo& InfoOf(Opcode opcode) { return kOpcodes[static_cast<size_t>(opcode)]; }
constexpr int OperandCount(Opcode opcode) { return InfoOf(opcode).operands; }

// Then its operands may not be reshaped or broadcast, nor be replaced by constants.
constexpr bool ChecksShapes(Opcode opcode) { return InfoOf(opcode).shapes != Shapes::kBroadcast; }

constexpr std::string_view NameOf(Opcode opcode) {
  return static_cast<size_t>(opcode) < std::size(kOpcodes) ? InfoOf(opcode).name : "";
}

struct Operand {
  ZENTF_ENUM(Kind, kConstant, kInput, kResult)

  Kind kind = Kind::kConstant;
  int32_t index = 0;  // Of the input, or of the earlier instruction whose result this is.
  float constant = 0;
  ZENTF_FIELDS(kind, index, constant)

  static Operand Constant(float value) { return {Kind::kConstant, 0, value}; }
  static Operand Input(int index) { return {Kind::kInput, index, 0}; }
  static Operand Result(int index) { return {Kind::kResult, index, 0}; }
  bool operator==(const Operand&) const = default;
};

struct Instruction {
  Opcode opcode = Opcode::kCopy;
  std::array<Operand, 3> operands = {};
  ZENTF_FIELDS(opcode, operands)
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

// How many inputs of a step its epilogue takes. Input 0 is the step's own result.
inline int64_t EpilogueInputs(const Formula& epilogue) { return InputCount(epilogue) - 1; }

}  // namespace zentf
