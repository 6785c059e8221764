#include "tensorflow_plugin/executor/shards.h"

#include <algorithm>
#include <vector>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/executor/executable.h"
#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"
#include "tensorflow_plugin/steps/copy.h"

namespace zentf::executor {
namespace {

// Shards of unequal size leave threads idle, by up to one part in this many.
constexpr int64_t kLeastUnevenShard = 8;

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

// False if an input is at fault. The error should speak of the user's own shapes and indices, so it
// is left to a run of the whole batch.
bool RunInShards(const Context& context, int64_t examples, int shards, Outputs outputs,
                 FunctionRef<void(const Context&, Range, Outputs)> run) {
  std::vector<std::vector<Tensor>> results(shards, std::vector<Tensor>(outputs.size()));
  try {
    context.ParallelPrograms(shards, shards, [&](const Context& context, int64_t shard) {
      run(context, EvenShare(examples, shards, shard), results[shard]);
    });
  } catch (const InvalidArgument&) {
    return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::vector<Tensor> parts;
    Dims shape = results[0][i].shape;
    for (int shard = 0; shard < shards; ++shard) {
      if (!shape.empty()) shape[0] = EvenShare(examples, shards, shard).size();
      parts.push_back(std::move(results[shard][i]));
      if (shape.empty() || !(parts.back().shape == shape)) return false;
    }
    shape[0] = examples;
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
  const int threads = examples > 1 ? context.ThreadsFor(kUnboundedCycles) : 1;
  const int64_t shard = examples / threads;
  const bool pays = threads > 1 && shard >= std::max<int64_t>(batching.least_shard, 1) &&
                    (examples % threads == 0 || shard >= kLeastUnevenShard);
  const auto run = [&](const Context& context, Range some, Outputs results) {
    std::vector<Tensor> own;
    own.reserve(inputs.size());
    for (const Tensor& input : inputs) own.push_back(input.Borrowed());
    for (const int32_t index : batching.inputs) own[index] = own[index].Rows(some);
    executable.Run(context, binding, own, results);
  };
  if (!pays || !RunInShards(context, examples, threads, outputs, run))
    executable.Run(context, binding, inputs, outputs);
}

}  // namespace zentf::executor
