// Runs the steps of a schema::Program in order.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tensorflow_plugin/steps/operator.h"

namespace zentf::executor {

using steps::Inputs, steps::Make, steps::Operator, steps::Outputs, steps::Tensor;

Operator MakeOperator(const schema::Operation& operation);
Operator Make(const schema::Weights& weights);
Operator Make(const schema::Loop& loop);

// Each value is moved into its last reader, so its buffer can be overwritten or returns to the pool
// as early as possible. Errors name the step's node. Many threads may run one program at once.
class Executable {
 public:
  // Throws InvalidArgument if a step reads a value that does not exist yet.
  explicit Executable(const schema::Program& program) : Executable(program, program.inputs) {}

  // RunInFrame will leave all but the first `consumed_inputs` inputs as they are.
  Executable(const schema::Program& program, int consumed_inputs);

  int inputs() const;
  int outputs() const;

  // Moves from `inputs`.
  void Run(Inputs inputs, Outputs outputs) const;

  // The parts of Run, for a caller that runs the program many times. The frame holds frame_size()
  // tensors, the inputs first. The results lie in the frame, after the inputs.
  size_t frame_size() const;
  Outputs RunInFrame(std::span<Tensor> frame) const;
  void CountRuns(uint64_t runs) const;

 private:
  struct Plan;
  class Planner;

  std::shared_ptr<Plan> plan_;
};

}  // namespace zentf::executor
