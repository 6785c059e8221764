#include "tensorflow_plugin/executor/executable.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorflow_plugin/base/cpu.h"
#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/executor/step_order.h"
#include "tensorflow_plugin/executor/trace.h"
#include "tensorflow_plugin/runtime/memory.h"
#include "tensorflow_plugin/runtime/threads.h"

namespace zentf::executor {
namespace {

// Where a step's argument, or a result of the program, comes from.
struct Source {
  enum class Kind : uint8_t { kShared, kMoved, kConstant };
  Kind kind = Kind::kShared;
  int32_t index = 0;  // Of the frame's slot, or of the constant.
};

struct PlannedStep {
  Operator run;
  std::vector<Source> arguments;
  int32_t first_output = 0;  // Its outputs are consecutive slots.
  int32_t outputs = 0;
  std::vector<int32_t> unread_outputs;
  size_t op = 0;
  std::string node;
  bool beside_next = false;
};

void Release(Tensor& tensor) {
  tensor.owner.reset();
  tensor.forms.reset();
}

}  // namespace

// A frame is the inputs, the slots of the other live values, and room for one step's arguments.
struct Executable::Plan {
  int32_t inputs = 0;
  int32_t slots = 0;
  size_t most_arguments = 0;
  std::vector<PlannedStep> steps;
  std::vector<Source> results;
  std::vector<int32_t> unread_inputs;
  std::vector<Tensor> constants;  // Made once, so they cost no step.
  std::vector<Operator> constant_storage;
  std::vector<std::pair<size_t, uint64_t>> calls_by_op;

  std::span<Tensor> Collect(std::span<const Source> sources, std::span<Tensor> frame) const {
    Tensor* argument = frame.data() + slots;
    for (const Source& source : sources) {
      if (source.kind == Source::Kind::kMoved) {
        *argument++ = std::move(frame[source.index]);
      } else {
        *argument++ =
            source.kind == Source::Kind::kShared ? frame[source.index] : constants[source.index];
      }
    }
    return frame.subspan(slots, sources.size());
  }

  static void Run(const PlannedStep& step, Inputs arguments, std::span<Tensor> frame, bool timed) {
    std::optional<StepTimer> timer;
    if (timed) [[unlikely]]
      timer.emplace();
    try {
      step.run(arguments, frame.subspan(step.first_output, step.outputs));
    } catch (const InvalidArgument& error) {
      Reject(step.node, ": ", error.what());
    }
    for (Tensor& argument : arguments) Release(argument);
    for (const int32_t slot : step.unread_outputs) Release(frame[slot]);
    if (timer) timer->Finish(step.node, step.op);
  }

  // Two steps, each on one thread, unless they are large enough to use more threads than two.
  void RunPair(const PlannedStep* pair, std::span<Tensor> frame, bool timed) const {
    std::vector<Tensor> arguments[2];
    int64_t bytes = 0;
    for (int i = 0; i < 2; ++i) {
      for (Tensor& argument : Collect(pair[i].arguments, frame)) {
        bytes += static_cast<int64_t>(argument.bytes());
        arguments[i].push_back(std::move(argument));
      }
    }
    const int threads = ThreadsFor(kUnboundedCycles);
    const bool apart = threads <= 2 || bytes <= 2 * GetCpu().l2_bytes;
    ParallelFor(apart ? threads : 1, 2, [&](int64_t i) {
      const PoolLease lease;
      Run(pair[i], arguments[i], frame, timed);
    });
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
      homes_[input] = {Source::Kind::kShared, input};
      if (input >= consumed_inputs) ++readers_[input];
      if (readers_[input] == 0) plan.unread_inputs.push_back(input);
    }
    std::vector<uint64_t> calls(kRegionOpIndex);
    for (const PlacedStep& placed : OrderSteps(program)) {
      ++calls[placed.step->operation.index()];
      if (std::holds_alternative<schema::Constant>(placed.step->operation)) {
        AddConstant(placed);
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
    const auto define = [&](int32_t count) {
      Require(count >= 0, "The region's program is malformed");
      readers_.resize(readers_.size() + count);
    };
    const auto read = [&](const std::vector<int32_t>& values) {
      for (const int32_t value : values) {
        Require(value >= 0 && std::cmp_less(value, readers_.size()),
                "The region's program reads a value that does not exist");
        ++readers_[value];
      }
    };
    define(program.inputs);
    for (const schema::Step& step : program.steps) {
      read(step.inputs);
      define(step.outputs);
    }
    read(program.results);
  }

  std::vector<Source> Read(const std::vector<int32_t>& values) {
    std::vector<Source> sources;
    for (const int32_t value : values) {
      Source source = homes_[value];
      if (--readers_[value] == 0 && source.kind == Source::Kind::kShared) {
        source.kind = Source::Kind::kMoved;
        free_slots_.push_back(source.index);
      }
      sources.push_back(source);
    }
    plan_.most_arguments = std::max(plan_.most_arguments, sources.size());
    return sources;
  }

  int32_t TakeSlots(int32_t count) {
    if (count != 1 || free_slots_.empty()) return std::exchange(plan_.slots, plan_.slots + count);
    const int32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void AddConstant(const PlacedStep& placed) {
    const schema::Step& step = *placed.step;
    Require(step.inputs.empty() && step.outputs == 1, "The region's program is malformed");
    homes_[placed.first_value] = {Source::Kind::kConstant,
                                  static_cast<int32_t>(plan_.constants.size())};
    const Operator& make = plan_.constant_storage.emplace_back(MakeOperator(step.operation));
    make({}, {&plan_.constants.emplace_back(), 1});
  }

  void AddStep(const PlacedStep& placed) {
    const schema::Step& step = *placed.step;
    PlannedStep& planned = plan_.steps.emplace_back();
    planned.run = MakeOperator(step.operation);
    planned.op = step.operation.index();
    planned.node = step.name;
    planned.beside_next = placed.beside_next;
    planned.arguments = Read(step.inputs);
    planned.outputs = step.outputs;
    planned.first_output = TakeSlots(step.outputs);
    for (int32_t i = 0; i < step.outputs; ++i) {
      const int32_t slot = planned.first_output + i;
      if (readers_[placed.first_value + i] == 0) planned.unread_outputs.push_back(slot);
      homes_[placed.first_value + i] = {Source::Kind::kShared, slot};
    }
  }

  Plan& plan_;
  std::vector<int32_t> readers_;  // Of each value, among the steps not yet planned.
  std::vector<Source> homes_;
  std::vector<int32_t> free_slots_;
};

Executable::Executable(const schema::Program& program, int consumed_inputs)
    : plan_(std::make_shared<Plan>()) {
  const Planner planner(program, consumed_inputs, *plan_);
}

int Executable::inputs() const { return plan_->inputs; }
int Executable::outputs() const { return static_cast<int>(plan_->results.size()); }
size_t Executable::frame_size() const { return plan_->slots + plan_->most_arguments; }

void Executable::Run(Inputs inputs, Outputs outputs) const {
  Require(std::ssize(inputs) == plan_->inputs && outputs.size() == plan_->results.size(),
          "The region's program does not fit its inputs and outputs");
  std::vector<Tensor> frame(frame_size());
  std::move(inputs.begin(), inputs.end(), frame.begin());
  const Outputs results = RunInFrame(frame);
  std::move(results.begin(), results.end(), outputs.begin());
  for (Tensor& output : outputs) {
    if (output.owner == nullptr) output.owner = plan_;  // A constant, which may outlive us now.
  }
  CountRuns(1);
}

Outputs Executable::RunInFrame(std::span<Tensor> frame) const {
  const Plan& plan = *plan_;
  for (const int32_t slot : plan.unread_inputs) Release(frame[slot]);
  const bool timed = AnyoneListening();
  for (auto step = plan.steps.begin(); step != plan.steps.end(); ++step) {
    if (step->beside_next) {
      plan.RunPair(&*step++, frame, timed);
    } else {
      Plan::Run(*step, plan.Collect(step->arguments, frame), frame, timed);
    }
  }
  return plan.Collect(plan.results, frame);
}

void Executable::CountRuns(uint64_t runs) const {
  for (const auto& [op, calls] : plan_->calls_by_op) CountCalls(op, calls * runs);
}

Operator MakeOperator(const schema::Operation& operation) {
  return std::visit([](const auto& each) { return Make(each); }, operation);
}

}  // namespace zentf::executor
