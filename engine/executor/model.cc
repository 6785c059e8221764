#include "engine/executor/model.h"

#include <algorithm>
#include <stdexcept>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/executor/shards.h"
#include "engine/executor/states.h"
#include "engine/executor/trace.h"
#include "engine/runtime/float_mode.h"
#include "engine/runtime/job.h"
#include "engine/schema/print.h"
#include "engine/steps/copy.h"

namespace zentf::executor {
namespace {

// None if the input has no such axis or element.
std::optional<int64_t> Read(const schema::Measure& measure, std::span<const Tensor> inputs) {
  const Tensor& input = inputs[measure.input];
  switch (measure.kind) {
    case schema::Measure::Kind::kRank:
      return input.rank();
    case schema::Measure::Kind::kSize:
      if (measure.index < input.rank()) return input.shape[measure.index];
      break;
    case schema::Measure::Kind::kElement:
      if (measure.index >= input.size() || !IsIntegral(input.dtype)) break;
      return input.dtype == DType::kInt32 ? input.as<int32_t>()[measure.index]
                                          : input.as<int64_t>()[measure.index];
  }
  return std::nullopt;
}

// The first that does not hold, or null.
const schema::Assumption* Broken(const schema::Version& version, std::span<const Tensor> inputs) {
  for (const schema::Assumption& assumption : version.assumptions) {
    auto product = static_cast<uint64_t>(assumption.factor);  // Unsigned, since it may overflow.
    for (const schema::Measure& term : assumption.terms) product *= Read(term, inputs).value_or(0);
    if (Read(assumption.measure, inputs) != static_cast<int64_t>(product + assumption.offset))
      return &assumption;
  }
  return nullptr;
}

// A profile shows it as one step, under the name of the first Weights.
Bound TimedBind(const Context& context, const Executable& executable, Binder& binder,
                Arguments inputs) {
  if (!AnyoneListening() || executable.recipes().empty()) return binder.Bind(context, inputs);
  const StepTimer timer;
  Bound bound = binder.Bind(context, inputs);
  timer.Finish(context, executable.recipes()[0].node, schema::Operation(schema::Weights()).index());
  return bound;
}

}  // namespace

void ForgetWeight(uint64_t id) {
  HeldWeight::NoteGone(id);
  Sweeper::SweepAll();
  ReleaseIdleWeightPages();
}

Model::Model(schema::Module module, const HostMemory& host)
    : inputs_(std::move(module.inputs)),
      views_(std::move(module.views)),
      states_(std::move(module.states)),
      host_(host) {
  for (schema::Version& version : module.versions) versions_.emplace_back(std::move(version));
}

Model::Role Model::RoleOf(int32_t input) const {
  const auto is_read_by = [&](const Version& version, bool (*is_kind)(const schema::Operation&)) {
    return std::ranges::any_of(version.source.program.steps, [&](const schema::Step& step) {
      return is_kind(step.operation) && std::ranges::count(step.inputs, input) > 0;
    });
  };
  const auto derives = [](const schema::Operation& operation) {
    return std::holds_alternative<schema::Weights>(operation);
  };
  const auto is_no_lookup = [](const schema::Operation& operation) {
    const auto* layout = std::get_if<schema::Layout>(&operation);
    return layout != nullptr ? layout->kind != schema::Layout::Kind::kGather
                             : !std::holds_alternative<schema::Embedding>(operation);
  };
  for (const Version& version : versions_) {
    if (is_read_by(version, derives)) return Role::kWeight;
  }
  // The other versions do the same work in more steps.
  return is_read_by(versions_.front(), is_no_lookup) ? Role::kOther : Role::kTable;
}

std::vector<Tensor> Model::Run(const CallOptions& options, std::span<const Buffer> inputs) {
  std::vector<Tensor> results;
  AsCaller(options, [&](const Context& context) { results = RunOnBuffers(context, inputs); });
  return results;
}

void Model::Run(const CallOptions& options, std::span<const Buffer> inputs,
                std::span<const Buffer> outputs) {
  Require(outputs.size() + states_.size() == static_cast<size_t>(this->outputs()),
          "The model does not give ", outputs.size(), " outputs");
  Run(options, inputs, [&](size_t i, const Tensor& result) {
    // No InvalidArgument, which would promise that the states are as they were.
    if (result.dtype != outputs[i].dtype || result.shape != outputs[i].shape) {
      throw std::logic_error(StrCat("Output ", i, " is ", NameOf(result.dtype), result.shape,
                                    ", and not ", NameOf(outputs[i].dtype), outputs[i].shape));
    }
    return outputs[i];
  });
}

void Model::Run(const CallOptions& options, std::span<const Buffer> inputs, Allocator allocate) {
  AsCaller(options, [&](const Context& context) {
    const std::vector<Tensor> results = RunOnBuffers(context, inputs);
    for (size_t i = 0; i < results.size(); ++i)
      WriteBack(context, results[i], allocate(i, results[i]), {});
  });
}

// Waking the host's threads would only delay a call that is too small to share.
void Model::AsCaller(const CallOptions& options, FunctionRef<void(const Context&)> call) {
  const bool had_help = last_call_had_help_.load(std::memory_order_relaxed);
  const uint64_t jobs = JobsOfThisThread();
  WithHostThreads(had_help ? options.host_threads : nullptr, options.threads, [&] {
    Caller caller(options.threads, options.deterministic, &footprint_);
    caller.CancelWhen(options.cancelled);
    const DenormalMode mode(options.flush_denormals);
    call(caller.context());
  });
  if (had_help != (JobsOfThisThread() != jobs)) last_call_had_help_ = !had_help;
}

std::vector<Tensor> Model::RunOnBuffers(const Context& context, std::span<const Buffer> inputs) {
  Require(inputs.size() == inputs_.size(), "The model takes ", inputs_.size(), " inputs, not ",
          inputs.size());
  std::vector<Tensor> tensors;
  std::vector<WeightKey> keys;
  tensors.reserve(inputs.size());
  keys.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype != inputs_[i].dtype)
      Reject("Input ", i, " is not of the type ", NameOf(inputs_[i].dtype));
    tensors.push_back(InOrder(context, inputs[i], inputs_[i].order));
    keys.push_back(tensors[i].data == inputs[i].data ? inputs[i].key : WeightKey());
  }
  for (const auto [input, result] : states_) {
    if (const auto* magnitude = inputs[input].magnitude) tensors[input].NoteMagnitude(*magnitude);
  }
  std::vector<Tensor> results(outputs());
  Run(context, {tensors, keys}, results, states_);
  for (const auto [input, result] : states_) {
    if (auto* magnitude = inputs[input].magnitude) *magnitude = results[result].magnitude();
    if (tensors[input].data != inputs[input].data)
      WriteBack(context, tensors[input], inputs[input], inputs_[input].order);
  }
  results.resize(results.size() - states_.size());
  return results;
}

void Model::Run(const Context& context, Arguments inputs, Outputs outputs,
                std::span<const schema::State> written) {
  Version& last = versions_.back();
  Require(std::ssize(inputs) == last.source.program.inputs &&
              std::ssize(outputs) == last.source.program.outputs(),
          "The program does not fit its inputs and outputs");
  CountCalls(context.workspace(), kRegionOpIndex, 1);
  const auto holds = [&](const Version& version) {
    return Broken(version.source, inputs) == nullptr;
  };
  const auto chosen = std::find_if(versions_.begin(), versions_.end(), holds);
  if (chosen == versions_.end()) {
    const schema::Assumption& broken = *Broken(last.source, inputs);
    Reject("An input of shape ", inputs[broken.measure.input].shape,
           " is not as the graph declares it: ", ToText(broken),
           ". Trace or export the model for such inputs.");
  }
  const Turn turn(Queue::OfProcess(), CallerCount(), duration_);
  try {
    RunSparingPadding(context, *chosen, inputs, outputs, written);
  } catch (const InvalidArgument&) {
    if (&*chosen == &last || !holds(last)) throw;
    RunVersion(context, last, inputs, outputs, written);
  }
}

// A proof that has failed will mostly fail again, since it rests on the weights and on the kind of
// mask. So the next calls do not try, and the wasted runs add at most a few percent.
void Model::RunSparingPadding(const Context& context, Version& version, Arguments inputs,
                              Outputs outputs, std::span<const schema::State> written) {
  constexpr int kPause = 32;
  if (calls_until_next_proof_.load(std::memory_order_relaxed) > 0) {
    --calls_until_next_proof_;
  } else {
    try {
      return RunVersion(context, version, inputs, outputs, written);
    } catch (const Unproven&) {
      Log(LogLevel::kDebug, "the padding may affect the result, so it is computed");
      calls_until_next_proof_ = kPause;
    }
  }
  RunVersion(context.ComputingPadding(), version, inputs, outputs, written);
}

void Model::RunVersion(const Context& context, Version& version, Arguments inputs, Outputs outputs,
                       std::span<const schema::State> written) {
  const schema::Program& program = version.source.program;
  std::call_once(version.planned,
                 [&] { version.binder.emplace(version.executable.emplace(program), host_); });
  const Bound bound = TimedBind(context, *version.executable, *version.binder, inputs);
  if (written.empty()) {
    RunSharded(context, *version.executable, program.batching, *bound->binding, inputs, outputs);
  } else {
    RunWithStates(context, *version.executable, *bound->binding, written, inputs, outputs);
  }

  // Some ops write in place, so tensors that the host's graph keeps apart must not share memory.
  for (int32_t i = 0; i < std::ssize(outputs); ++i) {
    if (std::ranges::count(written, i, &schema::State::result) > 0) continue;
    Tensor& output = outputs[i];
    const bool is_view =
        output.owner != nullptr && !output.ours && std::count(views_.begin(), views_.end(), i) > 0;
    if (output.partial || !(is_view || output.IsExclusive()))
      output = steps::CopyOf(context, output);
  }
}

}  // namespace zentf::executor
