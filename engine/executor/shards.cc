#include "engine/executor/shards.h"

#include <atomic>
#include <optional>
#include <vector>

#include "engine/base/error.h"
#include "engine/executor/executable.h"
#include "engine/executor/plan_shards.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"
#include "engine/steps/copy.h"

namespace zentf::executor {
namespace {

// Zero unless all the batched inputs agree.
int64_t ExampleCount(const schema::Batching& batching, std::span<const Tensor> inputs) {
  int64_t count = 0;
  for (const int32_t index : batching.inputs) {
    const Dims& shape = inputs[index].shape;
    if (shape.empty() || shape[0] == 0 || (count != 0 && shape[0] != count)) return 0;
    count = shape[0];
  }
  return count;
}

struct Shard {
  Range examples;
  std::vector<Tensor> results;
  std::optional<Executable::Execution> execution = {};  // While it is under way.
  bool ended = false;
};

using Advance = FunctionRef<void(const Context&, Shard&, FunctionRef<bool()> should_pause)>;

// Whenever the team changes, all the shards pause, and the new team is split among the unfinished.
// So they do once half of them have ended, as those with more padding soon will.
void RunToEnd(const Context& context, double cycles, std::span<Shard> shards, Advance advance) {
  while (true) {
    std::vector<Shard*> open;
    for (Shard& shard : shards) {
      if (!shard.ended) open.push_back(&shard);
    }
    if (open.empty()) return;
    std::atomic<size_t> ended = 0;
    const auto run = [&](const Context& context, int64_t i) {
      if (i != 0 && context.TeamIsOutdated()) return;
      advance(context, *open[i], [&] {
        return context.TeamIsOutdated() || 2 * ended.load(std::memory_order_relaxed) >= open.size();
      });
      // A rehearsal runs the shards in turn, so there the first to end has overtaken no other.
      if (open[i]->ended && context.forecast() == nullptr) ++ended;
    };
    context.SideBySide(context.TeamFor(cycles), static_cast<int>(open.size()), run);
  }
}

// False if the results do not each have a row for every example.
bool JoinResults(const Context& context, std::span<Shard> shards, Outputs outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::vector<Tensor> parts;
    Dims shape = shards[0].results[i].shape;
    if (shape.empty()) return false;
    for (Shard& shard : shards) {
      shape[0] = shard.examples.size();
      parts.push_back(std::move(shard.results[i]));
      if (!(parts.back().shape == shape)) return false;
    }
    shape[0] = shards.back().examples.end;
    outputs[i] = Tensor::Allocate(context, parts[0].dtype, shape);
    Join(context, parts, 1, outputs[i]);
  }
  return true;
}

}  // namespace

void RunSharded(const Context& context, const Executable& executable,
                const schema::Batching& batching, const Binding& binding,
                std::span<const Tensor> inputs, Outputs outputs) {
  // Kernels choose their methods by the size of the batch, and a shard's depends on other callers.
  const int64_t examples = context.deterministic() ? 0 : ExampleCount(batching, inputs);
  const double cycles = examples > 1 ? BatchCycles(batching.work, examples) : 0;
  const Team team = context.TeamFor(cycles);
  const ShardPlan plan =
      team.threads() > 1 ? PlanShards(team, batching.work, examples) : ShardPlan();
  if (plan.examples.size() < 2) return executable.Run(context, binding, inputs, outputs);

  std::vector<Shard> shards;
  shards.reserve(plan.examples.size());
  for (const Range some : plan.examples)
    shards.push_back({some, std::vector<Tensor>(outputs.size())});
  const auto advance = [&](const Context& context, Shard& shard, FunctionRef<bool()> should_pause) {
    if (!shard.execution) {
      std::vector<Tensor> own;
      own.reserve(inputs.size());
      for (const Tensor& input : inputs) own.push_back(input.Borrowed());
      for (const int32_t index : batching.inputs) own[index] = own[index].Rows(shard.examples);
      shard.execution = executable.Begin(own);
    }
    shard.ended =
        executable.Continue(context, binding, *shard.execution, shard.results, should_pause);
    if (shard.ended) shard.execution.reset();
  };
  try {
    // All the threads pack each weight, where otherwise one shard's would, and the rest would wait.
    if (binding.unpacked.load(std::memory_order_relaxed) && binding.unpacked.exchange(false))
      RunToEnd(context, cycles, std::span(shards).first(1), advance);
    RunToEnd(context, cycles, shards, advance);
    if (JoinResults(context, shards, outputs)) return;
  } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch)
    // The error should speak of the user's own shapes and indices, as a run of the whole batch
    // does.
  }
  shards.clear();
  executable.Run(context, binding, inputs, outputs);
}

}  // namespace zentf::executor
