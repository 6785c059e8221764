// Runs formulas over tensors.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/base/dims.h"
#include "engine/base/formula.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// A dense float tensor that someone else owns.
struct View {
  const float* data = nullptr;
  const Dims* shape = nullptr;
};

// The shape of the formula's value. Throws InvalidArgument if the inputs' shapes do not fit.
Dims ShapeOf(const Formula& formula, std::span<const View> inputs);

// `shape` is ShapeOf(formula, inputs). `out` may be an input of that shape.
void Evaluate(const Context& context, const Formula& formula, std::span<const View> inputs,
              const Dims& shape, float* out);

// The calls to the kernel that compute a formula, for tensors that stay where they are.
class Passes {
 public:
  void Run() const;

 private:
  friend class Interpreter;

  struct Pass {
    Opcode opcode;
    microkernels::Source operands[3];
    microkernels::Target target;
  };

  std::vector<Pass> passes_;
  std::shared_ptr<void> temporaries_;
};

// A formula tied to its inputs, with its value seen as a matrix. It makes one pass per instruction
// over pieces small enough for L1, so interpreting costs next to nothing for each element.
class Interpreter {
 public:
  Interpreter() = default;

  // As an epilogue, from instruction `first` on. The matrix's columns are the last axis. The value
  // that the instructions before `first` gave (input 0, if none) is in the tile given to Run.
  Interpreter(const Formula& formula, int first, std::span<const View> inputs, const Dims& shape);

  // By itself. The columns are as many trailing axes as all the inputs allow.
  Interpreter(const Formula& formula, std::span<const View> inputs, const Dims& shape);

  bool empty() const { return formula_.size() == first_; }
  int64_t rows() const { return Product(row_shape_); }
  int64_t columns() const { return columns_; }
  double CyclesPerElement() const;

  // Computes the tile whose first element is at `row` and `column`.
  void Run(int64_t row, int64_t column, const microkernels::Target& tile) const;

  // What Run would do for the whole matrix, which is at `out`. The formula must outlive it.
  Passes Record(const Context& context, float* out) const;

 private:
  struct Input {
    const float* data;
    bool splat;
  };

  void Bind(std::span<const View> inputs, const Dims& shape, bool merge_columns);
  void AssignSlots();
  // These call `apply` as they would the kernel. Each temporary has room for a piece.
  void ForEachPass(int64_t row, int64_t column, const microkernels::Target& tile,
                   float* temporaries, auto apply) const;
  void ForEachPassOfPiece(const microkernels::Source* inputs, const microkernels::Target& piece,
                          float* temporaries, auto apply) const;

  std::span<const Instruction> formula_;
  size_t first_ = 0;
  bool on_tile_ = false;
  Dims row_shape_;  // Never empty. Axes over which every input moves evenly are merged.
  int64_t columns_ = 0;
  SmallVector<Input> inputs_;
  SmallVector<int64_t, 16> row_strides_;  // For each input, one for each axis of `row_shape_`.
  SmallVector<uint8_t, kMaxFormulaLength> slots_;  // The temporary of each instruction.
  int64_t slot_count_ = 0;
};

}  // namespace zentf::compute
