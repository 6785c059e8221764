#pragma once

#include <array>
#include <span>

#include "engine/compute/elementwise/formula.h"

namespace zentf::compute {

// A formula applied to a kernel's result, which is seen as a matrix whose columns are the last
// axis. As much of its start as fits a microkernels::Finish is done in registers; the interpreter
// completes each tile while it is in the cache.
class Epilogue {
 public:
  Epilogue() = default;  // Does nothing.
  static const Epilogue& Nothing();

  // inputs[0] gives only the result's shape, which the formula must not enlarge. The formula and
  // the inputs' data must outlive this.
  Epilogue(const Formula& formula, std::span<const View> inputs);

  // For a kernel whose first output is at `row` and `column`. Complete must follow.
  microkernels::Finish FinishAt(int64_t row, int64_t column) const {
    microkernels::Finish finish = finish_;
    finish.terms = terms_.data();
    finish.column = column;
    if (finish.residual != nullptr) finish.residual += row * finish.residual_stride + column;
    return finish;
  }
  void Complete(int64_t row, int64_t column, const microkernels::Target& tile) const {
    rest_.Run(first_row_ + row, column, tile);
  }

  // For a kernel that numbers its rows from that one on.
  Epilogue From(int64_t row) const {
    Epilogue below = *this;
    below.first_row_ += row;
    below.finish_.residual = FinishAt(row, 0).residual;
    return below;
  }

  // Both, for results that have already left the registers. `raw` may be the tile.
  void Apply(int64_t row, int64_t column, const microkernels::Source& raw,
             const microkernels::Target& tile) const;
  void Apply(int64_t row, int64_t column, const microkernels::Target& tile) const {
    Apply(row, column, {tile.data, tile.stride}, tile);
  }

  // The full-size input that is added in registers, if there is one and nothing else reads it.
  const float* SoleResidual() const { return rest_.empty() ? finish_.residual : nullptr; }

  bool NeedsCompleting() const { return !rest_.empty(); }
  double CyclesPerElement() const { return rest_.CyclesPerElement(); }

 private:
  bool Absorb(const Instruction& instruction, Operand value, std::span<const View> inputs);
  bool AbsorbClamp(float low, float high);

  int64_t columns_ = 0;
  int64_t first_row_ = 0;
  microkernels::Finish finish_;
  std::array<microkernels::Term, microkernels::kMaxTerms> terms_;
  Interpreter rest_;
};

}  // namespace zentf::compute
