#include "engine/executor/executable.h"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/base/error.h"
#include "engine/executor/step_order.h"
#include "engine/executor/trace.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"
#include "engine/schema/codec.h"

namespace zentf::executor {

// Where a step's argument, or a result of the program, comes from.
struct Location {
  enum class Kind : uint8_t { kShared, kMoved, kConstant, kBound };
  Kind kind = Kind::kShared;
  int32_t index = 0;  // Of the frame's slot, the constant or the binding's value.
};

struct PlannedStep {
  StepKernel kernel;
  std::vector<Location> arguments;
  int32_t first_output = 0;  // Its outputs are consecutive slots.
  int32_t outputs = 0;
  std::vector<int32_t> unread_outputs = {};
  bool beside_next = false;

  Outputs OutputsIn(std::span<Tensor> frame) const { return frame.subspan(first_output, outputs); }
};

namespace {

void Release(Tensor& tensor) { tensor.owner.reset(); }

}  // namespace

// A frame is the inputs, the slots of the other live values, and room for one step's arguments.
struct Executable::Plan {
  int32_t inputs = 0;
  int32_t slots = 0;
  size_t most_arguments = 0;
  std::vector<PlannedStep> steps;
  std::vector<Location> results;
  std::vector<int32_t> read_inputs;
  std::vector<Recipe> recipes;
  std::vector<Tensor> constants;  // Made once, so they cost no step.
  std::vector<Operator> constant_storage;
  std::vector<std::pair<size_t, uint64_t>> calls_by_op;

  std::span<Tensor> Collect(std::span<const Location> locations, const Binding& binding,
                            std::span<Tensor> frame) const {
    Tensor* argument = frame.data() + slots;
    for (const auto [kind, index] : locations) {
      if (kind == Location::Kind::kMoved) {
        *argument++ = std::move(frame[index]);
      } else {
        *argument++ = kind == Location::Kind::kShared  ? frame[index]
                      : kind == Location::Kind::kBound ? binding.values[index]
                                                       : constants[index];
      }
    }
    return frame.subspan(slots, locations.size());
  }

  static void Run(const Context& context, const PlannedStep& step, Inputs arguments,
                  std::span<Tensor> frame, bool timed) {
    step.kernel.Run(context, arguments, step.OutputsIn(frame), timed);
    ReleaseDead(step, arguments, frame);
  }

  static void ReleaseDead(const PlannedStep& step, Inputs arguments, std::span<Tensor> frame) {
    for (Tensor& argument : arguments) Release(argument);
    for (const int32_t slot : step.unread_outputs) Release(frame[slot]);
  }

  // Two steps, each on half of the threads.
  void RunPair(const Context& context, const PlannedStep* pair, const Binding& binding,
               std::span<Tensor> frame, bool timed) const {
    std::vector<Tensor> arguments[2];
    for (int i = 0; i < 2; ++i) {
      for (Tensor& argument : Collect(pair[i].arguments, binding, frame))
        arguments[i].push_back(std::move(argument));
    }
    const auto run = [&](const Context& context, int64_t i) {
      Run(context, pair[i], arguments[i], frame, timed);
    };
    const Team team = context.TeamFor(kUnboundedCycles);
    if (team.threads() > 1) return context.SideBySide(team, 2, run);
    run(context, 0);
    run(context, 1);
  }

  // Gives the index of the step after it.
  size_t RunStep(const Context& context, size_t index, const Binding& binding,
                 std::span<Tensor> frame, bool timed) const {
    const PlannedStep& step = steps[index];
    if (step.beside_next) {
      RunPair(context, &step, binding, frame, timed);
      return index + 2;
    }
    Run(context, step, Collect(step.arguments, binding, frame), frame, timed);
    return index + 1;
  }
};

// Gives each value a slot, and reuses those of dead values so that the frame stays in the cache.
class Executable::Planner {
 public:
  Planner(const schema::Program& program, int consumed_inputs, Plan& plan) : plan_(plan) {
    CountReaders(program);
    homes_.resize(readers_.size());
    plan.inputs = plan.slots = program.inputs;
    for (int32_t input = 0; input < program.inputs; ++input) {
      homes_[input] = {Location::Kind::kShared, input};
      if (input >= consumed_inputs) ++readers_[input];
      if (readers_[input] > 0) plan.read_inputs.push_back(input);
    }
    std::vector<uint64_t> calls(kRegionOpIndex);
    for (const PlacedStep& placed : OrderSteps(program)) {
      ++calls[placed.step->operation.index()];
      if (std::holds_alternative<schema::Constant>(placed.step->operation)) {
        AddConstant(placed);
      } else if (const auto* weights = std::get_if<schema::Weights>(&placed.step->operation)) {
        AddRecipe(placed, weights->recipe);
      } else {
        AddStep(placed);
      }
    }
    plan.results = Read(program.results);
    for (size_t op = 0; op < calls.size(); ++op) {
      if (calls[op] > 0) plan.calls_by_op.emplace_back(op, calls[op]);
    }
  }

 private:
  void CountReaders(const schema::Program& program) {
    readers_.resize(program.inputs);
    for (const schema::Step& step : program.steps) {
      readers_.resize(readers_.size() + step.outputs);
      if (std::holds_alternative<schema::Weights>(step.operation)) continue;
      for (const int32_t value : step.inputs) ++readers_[value];
    }
    for (const int32_t value : program.results) ++readers_[value];
  }

  std::vector<Location> Read(const std::vector<int32_t>& values) {
    std::vector<Location> locations;
    for (const int32_t value : values) {
      Location location = homes_[value];
      if (--readers_[value] == 0 && location.kind == Location::Kind::kShared) {
        location.kind = Location::Kind::kMoved;
        free_slots_.push_back(location.index);
      }
      locations.push_back(location);
    }
    plan_.most_arguments = std::max(plan_.most_arguments, locations.size());
    return locations;
  }

  int32_t TakeSlots(int32_t count) {
    if (count != 1 || free_slots_.empty()) return std::exchange(plan_.slots, plan_.slots + count);
    const int32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void AddConstant(const PlacedStep& placed) {
    const schema::Step& step = *placed.step;
    homes_[placed.first_value] = {Location::Kind::kConstant,
                                  static_cast<int32_t>(plan_.constants.size())};
    const Operator& make = plan_.constant_storage.emplace_back(MakeOperator(step.operation));
    make(Context(), {}, {&plan_.constants.emplace_back(), 1});
  }

  void AddRecipe(const PlacedStep& placed, const schema::Program& recipe) {
    plan_.recipes.push_back(
        {Executable(recipe), placed.step->name, Fingerprint(recipe), placed.step->inputs});
    for (int32_t i = 0; i < placed.step->outputs; ++i)
      homes_[placed.first_value + i] = {Location::Kind::kBound, bound_++};
  }

  void AddStep(const PlacedStep& placed) {
    const schema::Step& step = *placed.step;
    PlannedStep& planned =
        plan_.steps.emplace_back(PlannedStep{StepKernel(step), Read(step.inputs)});
    planned.beside_next = placed.beside_next;
    planned.outputs = step.outputs;
    planned.first_output = TakeSlots(step.outputs);
    for (int32_t i = 0; i < step.outputs; ++i) {
      const int32_t slot = planned.first_output + i;
      if (readers_[placed.first_value + i] == 0) planned.unread_outputs.push_back(slot);
      homes_[placed.first_value + i] = {Location::Kind::kShared, slot};
    }
  }

  Plan& plan_;
  std::vector<int32_t> readers_;  // Of each value, among the steps not yet planned.
  std::vector<Location> homes_;
  std::vector<int32_t> free_slots_;
  int32_t bound_ = 0;
};

Executable::Executable(const schema::Program& program, int consumed_inputs)
    : plan_(std::make_shared<Plan>()) {
  const Planner planner(program, consumed_inputs, *plan_);
}

int Executable::inputs() const { return plan_->inputs; }
int Executable::outputs() const { return static_cast<int>(plan_->results.size()); }
size_t Executable::frame_size() const { return plan_->slots + plan_->most_arguments; }

std::span<const Recipe> Executable::recipes() const { return plan_->recipes; }

void Executable::Run(const Context& context, const Binding& binding, std::span<const Tensor> inputs,
                     Outputs outputs) const {
  Execution execution = Begin(inputs);
  std::ranges::move(RunInFrame(context, binding, execution.frame), outputs.begin());
  CountRuns(context, 1);
}

Outputs Executable::RunInFrame(const Context& context, const Binding& binding,
                               std::span<Tensor> frame) const {
  const Plan& plan = *plan_;
  const bool timed = AnyoneListening();
  for (size_t step = 0; step < plan.steps.size();)
    step = plan.RunStep(context, step, binding, frame, timed);
  return plan.Collect(plan.results, binding, frame);
}

Executable::Execution Executable::Begin(std::span<const Tensor> inputs) const {
  Execution execution = {std::vector<Tensor>(frame_size())};
  for (const int32_t input : plan_->read_inputs) execution.frame[input] = inputs[input];
  return execution;
}

bool Executable::Continue(const Context& context, const Binding& binding, Execution& execution,
                          Outputs outputs, FunctionRef<bool()> should_pause) const {
  const Plan& plan = *plan_;
  const bool timed = AnyoneListening();
  for (size_t& step = execution.next_step; step < plan.steps.size();) {
    step = plan.RunStep(context, step, binding, execution.frame, timed);
    if (step < plan.steps.size() && should_pause()) return false;
  }
  std::ranges::move(plan.Collect(plan.results, binding, execution.frame), outputs.begin());
  CountRuns(context, 1);
  return true;
}

Outputs Executable::Walk(std::span<Tensor> frame,
                         FunctionRef<void(const StepKernel&, Inputs, Outputs)> visit) const {
  const Binding no_weights;
  for (const PlannedStep& step : plan_->steps) {
    const Inputs arguments = plan_->Collect(step.arguments, no_weights, frame);
    visit(step.kernel, arguments, step.OutputsIn(frame));
    Plan::ReleaseDead(step, arguments, frame);
  }
  return plan_->Collect(plan_->results, no_weights, frame);
}

void Executable::CountRuns(const Context& context, uint64_t runs) const {
  for (const auto& [op, calls] : plan_->calls_by_op)
    CountCalls(context.workspace(), op, calls * runs);
}

Operator MakeOperator(const schema::Operation& operation) {
  using steps::Make, executor::Make;
  return std::visit(
      []<typename Each>(const Each& each) -> Operator {
        if constexpr (std::is_same_v<Each, schema::Weights>) {
          throw std::logic_error("Weights are bound, and not run");
        } else {
          return Make(each);
        }
      },
      operation);
}

}  // namespace zentf::executor
