#include "engine/executor/region.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/executor/shards.h"
#include "engine/executor/trace.h"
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
                std::span<const Tensor> inputs) {
  if (!AnyoneListening() || executable.recipes().empty()) return binder.Bind(context, inputs);
  const StepTimer timer;
  Bound bound = binder.Bind(context, inputs);
  timer.Finish(context, executable.recipes()[0].node, schema::Operation(schema::Weights()).index());
  return bound;
}

}  // namespace

Region::Region(schema::Region region, const Lender& lender)
    : views_(std::move(region.views)), lender_(lender) {
  for (schema::Version& version : region.versions) versions_.emplace_back(std::move(version));
}

Region::Role Region::RoleOf(int32_t input) const {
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

void Region::Run(const Context& context, std::span<const Tensor> inputs, Outputs outputs) {
  Version& last = versions_.back();
  Require(std::ssize(inputs) == last.source.program.inputs &&
              std::ssize(outputs) == last.source.program.outputs(),
          "The region's program does not fit its inputs and outputs");
  CountCalls(context.pool(), kRegionOpIndex, 1);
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
    RunVersion(context, *chosen, inputs, outputs);
  } catch (const InvalidArgument&) {
    if (&*chosen == &last || !holds(last)) throw;
    RunVersion(context, last, inputs, outputs);
  }
}

void Region::RunVersion(const Context& context, Version& version, std::span<const Tensor> inputs,
                        Outputs outputs) {
  const schema::Program& program = version.source.program;
  std::call_once(version.planned,
                 [&] { version.binder.emplace(version.executable.emplace(program), lender_); });
  const Bound bound = TimedBind(context, *version.executable, *version.binder, inputs);
  RunSharded(context, *version.executable, program.batching, *bound->binding, inputs, outputs);

  // Some ops write in place, so tensors that stock keeps apart must not share memory.
  for (int32_t i = 0; i < std::ssize(outputs); ++i) {
    Tensor& output = outputs[i];
    const bool is_view =
        output.owner != nullptr && !output.ours && std::count(views_.begin(), views_.end(), i) > 0;
    if (output.partial || !(is_view || output.CanOverwrite()))
      output = steps::CopyOf(context, output);
  }
}

}  // namespace zentf::executor
