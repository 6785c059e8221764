// Running has three parts. An Executable is a program, planned once and never changed. A Binding
// holds what it derives from its weights. Run takes both, a Context and the inputs.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/executor/step_kernel.h"
#include "engine/schema/program.h"
#include "engine/steps/operator.h"

namespace zentf::executor {

using steps::Inputs, steps::Operator, steps::Outputs, steps::Tensor;

struct Recipe;

// The results of an executable's Weights steps, in their order. See Binder.
struct Binding {
  std::vector<Tensor> values;
  std::vector<std::shared_ptr<const void>> owners;  // The values have none of their own.
  mutable std::atomic<bool> unpacked = false;       // Its packed forms will be kept, once made.
};

// Each value is moved into its last reader, so its buffer can be overwritten or returns to the
// workspace as early as possible. Errors name the step's node. Many threads may run one executable
// at once.
class Executable {
 public:
  // The program must have been verified; see schema/verify.h.
  explicit Executable(const schema::Program& program) : Executable(program, program.inputs) {}

  // RunInFrame will leave all but the first `consumed_inputs` inputs as they are.
  Executable(const schema::Program& program, int consumed_inputs);

  int inputs() const;
  int outputs() const;
  std::span<const Recipe> recipes() const;

  // An output may share the memory of an input, of the binding or of this executable.
  void Run(const Context& context, const Binding& binding, std::span<const Tensor> inputs,
           Outputs outputs) const;

  // The parts of Run, for a caller that runs the program many times. The frame holds frame_size()
  // tensors, the inputs first. The results lie in the frame, after the inputs.
  size_t frame_size() const;
  Outputs RunInFrame(const Context& context, const Binding& binding, std::span<Tensor> frame) const;
  void CountRuns(const Context& context, uint64_t runs) const;

  // A run that may pause between two steps, and go on with other threads.
  struct Execution {
    std::vector<Tensor> frame;
    size_t next_step = 0;
  };
  Execution Begin(std::span<const Tensor> inputs) const;

  // Runs a step at least, and then stops if it `should_pause`. Says whether it has ended and set
  // the outputs.
  bool Continue(const Context& context, const Binding& binding, Execution& execution,
                Outputs outputs, FunctionRef<bool()> should_pause) const;

  // As RunInFrame for a program without weights, but `visit` sets the outputs of each step.
  Outputs Walk(std::span<Tensor> frame,
               FunctionRef<void(const StepKernel&, Inputs, Outputs)> visit) const;

 private:
  struct Plan;
  class Planner;

  std::shared_ptr<Plan> plan_;
};

// A Weights step.
struct Recipe {
  Executable executable;
  std::string node;
  std::string fingerprint;
  std::vector<int32_t> inputs;  // Among the program's.
};

// For any operation but Weights.
Operator MakeOperator(const schema::Operation& operation);
Operator Make(const schema::Loop& loop);
Operator Make(const schema::Branch& branch);
Operator Make(const schema::MappedList& list);

}  // namespace zentf::executor
