#include "tensorflow_plugin/executor/shards.h"

#include <algorithm>
#include <vector>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/executor/executable.h"
#include "tensorflow_plugin/runtime/memory.h"
#include "tensorflow_plugin/runtime/threads.h"
#include "tensorflow_plugin/steps/copy.h"

namespace zentf::executor {
namespace {

// Shards of unequal size leave threads idle, by up to one part in this many.
constexpr int64_t kLeastUnevenShard = 8;

// Zero unless all the batched inputs agree.
int64_t ExampleCount(const schema::Batching& batching, Inputs inputs) {
  int64_t count = 0;
  for (const int32_t index : batching.inputs) {
    const Dims& shape = inputs[index].shape;
    if (shape.empty() || shape[0] == 0 || (count != 0 && shape[0] != count)) return 0;
    count = shape[0];
  }
  return count;
}

Tensor SliceOf(const Tensor& tensor, Range examples) {
  Dims shape = tensor.shape;
  shape[0] = examples.size();
  return tensor.View(shape, examples.begin * (tensor.size() / tensor.shape[0]));
}

class Sharded {
 public:
  explicit Sharded(const schema::Program& program)
      : program_(program), batching_(program.batching) {
    for (const int32_t index : batching_.inputs) {
      Require(index >= 0 && index < program.inputs, "The region's program is malformed");
    }
  }

  void operator()(Inputs inputs, Outputs outputs) const {
    const PoolLease lease;
    const int64_t examples =
        std::ssize(inputs) == program_.inputs() ? ExampleCount(batching_, inputs) : 0;
    const int threads = examples > 1 ? ThreadsFor(kUnboundedCycles) : 1;
    const int64_t shard = examples / threads;
    const bool pays = threads > 1 && shard >= batching_.least_shard &&
                      (examples % threads == 0 || shard >= kLeastUnevenShard);
    if (!pays || !RunInShards(inputs, examples, threads, outputs)) program_.Run(inputs, outputs);
  }

 private:
  // False if an input is at fault. The error should speak of the user's own shapes and indices, so
  // it is left to a run of the whole batch.
  bool RunInShards(Inputs inputs, int64_t examples, int shards, Outputs outputs) const {
    std::vector<std::vector<Tensor>> results(shards, std::vector<Tensor>(outputs.size()));
    try {
      ParallelFor(shards, shards, [&](int64_t shard) {
        const PoolLease lease;
        std::vector<Tensor> own(inputs.begin(), inputs.end());
        for (const int32_t index : batching_.inputs) {
          own[index] = SliceOf(inputs[index], EvenShare(examples, shards, shard));
        }
        program_.Run(own, results[shard]);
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
      outputs[i] = Tensor::Allocate(parts[0].dtype, shape);
      Join(parts, 1, outputs[i]);
    }
    return true;
  }

  Executable program_;
  schema::Batching batching_;
};

}  // namespace

Operator MakeSharded(const schema::Program& program) { return Sharded(program); }

}  // namespace zentf::executor
