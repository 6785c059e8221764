#include "tensorflow_plugin/tf_ops/direct_call.h"

#include <algorithm>
#include <unordered_map>

#include "tensorflow_plugin/steps/copy.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/kernel.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

namespace zentf::tf_ops {
namespace {

using schema::Feed;

// To hold a table makes its next scatter copy it whole. So we hold no more than this, and pause for
// up to so many calls where updates come between all calls, as in training.
constexpr size_t kMostHeldBytes = size_t{2} << 30;
constexpr int kLongestPause = 256;

struct Registry {
  std::mutex mutex;
  std::unordered_map<int64_t, std::shared_ptr<DirectCall>> calls;
  int64_t last_mark = 0;
};

Registry& GetRegistry() {
  static Registry& registry = *new Registry;  // Kernels may outlive static objects.
  return registry;
}

Operator MakeOpen(const tf::Attributes& /*attributes*/) {
  return [](const Context& context, Inputs handles, Outputs outputs) {
    outputs[0] = Tensor::Allocate(context, DType::kInt64, {});
    *outputs[0].as<int64_t>() = DirectCall::Open(handles);
  };
}

}  // namespace

struct DirectCall::Snapshot {
  std::shared_ptr<executor::Region> region;
  schema::Wiring wiring;
  std::vector<Tensor> inputs;  // Of the arguments, only the types.
  std::vector<tf::VariableWatch> watches;
  bool used = false;

  bool IsCurrent() const { return std::ranges::all_of(watches, &tf::VariableWatch::IsUnchanged); }
};

int64_t DirectCall::Open(std::span<const Tensor> variable_handles) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  registry.calls[++registry.last_mark] = std::make_shared<DirectCall>(variable_handles);
  return registry.last_mark;
}

std::shared_ptr<DirectCall> DirectCall::Find(int64_t mark) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.calls.find(mark);
  return found != registry.calls.end() ? found->second : nullptr;
}

void DirectCall::Close(int64_t mark) {
  const std::shared_ptr<DirectCall> call = Find(mark);  // So that it is destroyed after the lock.
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  registry.calls.erase(mark);
}

DirectCall::DirectCall(std::span<const Tensor> variable_handles)
    : handles_(variable_handles.begin(), variable_handles.end()) {}

bool DirectCall::HasCurrentSnapshot() {
  if (snapshot_ == nullptr || snapshot_->IsCurrent()) return snapshot_ != nullptr;
  offers_to_skip_ = snapshot_->used ? 0 : pause_;
  pause_ = std::min(kLongestPause, 2 * offers_to_skip_ + 1);
  shelf_.Clear();
  snapshot_ = nullptr;
  return false;
}

Shelf<DirectCall::Frame>::Loan DirectCall::CurrentFrame(int pool) {
  Shelf<Frame>::Loan frame = shelf_.Take(pool);
  if (frame && frame->snapshot->IsCurrent()) return frame;
  frame.Discard();
  const std::scoped_lock lock(mutex_);
  if (!HasCurrentSnapshot()) return frame;
  snapshot_->used = true;
  std::vector<Tensor> inputs = snapshot_->inputs;
  // With reference counts of their own, so that callers do not write to the same.
  for (Tensor& input : inputs)
    input.owner = {std::make_shared<std::shared_ptr<void>>(input.owner), input.owner.get()};
  return shelf_.Add(pool, {snapshot_, std::move(inputs)});
}

void DirectCall::Offer(const std::shared_ptr<executor::Region>& region,
                       const schema::Wiring& wiring, std::span<const Tensor> inputs) {
  const std::scoped_lock lock(mutex_);
  if (HasCurrentSnapshot()) return;
  if (offers_to_skip_ > 0) {
    --offers_to_skip_;
    return;
  }
  auto snapshot = std::make_shared<Snapshot>();
  snapshot->region = region;
  snapshot->wiring = wiring;
  size_t bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [kind, index] = wiring.feeds[i];
    snapshot->inputs.push_back(kind == Feed::Kind::kArgument ? Tensor{inputs[i].dtype, {}, {}, {}}
                                                             : inputs[i]);
    if (kind != Feed::Kind::kVariable) continue;
    bytes += inputs[i].bytes();
    if (index >= std::ssize(handles_) || bytes > kMostHeldBytes) return;
    const auto watch = tf::VariableWatch::Of(HandleOf(handles_[index]), HandleOf(inputs[i]));
    if (!watch) return;
    snapshot->watches.push_back(*watch);
  }
  intra_op_threads_ = LatestIntraOpThreads();
  snapshot_ = std::move(snapshot);
}

std::optional<std::vector<Tensor>> DirectCall::Run(std::span<const Tensor> arguments) {
  const Caller caller(ThreadsForCall(intra_op_threads_), DeterminismIsRequired(), &footprint_);
  const Shelf<Frame>::Loan frame = CurrentFrame(caller.context().pool());
  if (!frame) return std::nullopt;
  const Snapshot* snapshot = frame->snapshot.get();
  std::vector<Tensor>& inputs = frame->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [kind, index] = snapshot->wiring.feeds[i];
    if (kind != Feed::Kind::kArgument) continue;
    if (index >= std::ssize(arguments) || arguments[index].dtype != inputs[i].dtype)
      return std::nullopt;
    inputs[i] = arguments[index];
  }

  std::vector<Tensor> outputs(snapshot->region->outputs());
  snapshot->region->Run(caller.context(), inputs, outputs);
  std::vector<Tensor> results;
  results.reserve(snapshot->wiring.results.size());
  for (const int32_t output : snapshot->wiring.results) results.push_back(outputs[output]);
  outputs.clear();
  for (Tensor& result : results) {
    if (!result.CanOverwrite()) result = steps::CopyOf(caller.context(), result);
  }
  return results;
}

void RegisterOpenCall() {
  constexpr const char* kOp = "_ZentfOpenCall";
  tf::RegisterOp({.name = kOp,
                  .inputs = {"variables: N * resource"},
                  .outputs = {"mark: int64"},
                  .attributes = {"N: int >= 0"},
                  .stateful = true});
  RegisterKernel<MakeOpen>(kOp);
}

}  // namespace zentf::tf_ops
