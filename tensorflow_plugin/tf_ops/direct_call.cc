#include "tensorflow_plugin/tf_ops/direct_call.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "engine/steps/copy.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/kernel.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

namespace zentf::tf_ops {
namespace {

using region_op::Feed;

// Copying less than this at an update takes no longer than TensorFlow's call of the update does.
constexpr size_t kLeastBorrowedBytes = size_t{1} << 20;

// To hold a variable makes its next update copy it. So we hold no more than this, and pause for up
// to so many calls where updates come between all calls, as in training.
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
  struct Borrowed {
    tf::VariableWatch watch;
    size_t input;
    bool is_table;
    std::optional<schema::State> state = {};
  };

  std::shared_ptr<executor::Model> region;
  region_op::Wiring wiring;
  std::vector<Tensor> inputs;  // Arguments and borrowed variables have no data here.
  std::vector<tf::VariableWatch> held;
  std::vector<Borrowed> borrowed;  // In the order of the variables' addresses.
  bool used = false;

  bool IsCurrent() const {
    return std::ranges::all_of(held, &tf::VariableWatch::IsUnchanged) &&
           std::ranges::all_of(borrowed, &tf::VariableWatch::HasSameShape, &Borrowed::watch);
  }

  // Whether a state's variable is another input too, which must then keep the old value.
  bool HasStateTwice() const {
    return std::ranges::any_of(borrowed, [&](const Borrowed& each) {
      const auto is_same = [&](const tf::VariableWatch& other) {
        return other.address() == each.watch.address();
      };
      return each.state && (std::ranges::any_of(held, is_same) ||
                            std::ranges::count_if(borrowed, is_same, &Borrowed::watch) > 1);
    });
  }

  // Points a frame's inputs at the borrowed variables' buffers, which stay valid for as long as
  // `loans` and `written` live. False if TensorFlow must make this call.
  bool Borrow(const Context& context, std::span<Tensor> frame, std::vector<tf::VariableLoan>& loans,
              WrittenVariables& written) const {
    loans.reserve(borrowed.size());
    const char* last = nullptr;
    for (const auto& [watch, input, is_table, state] : borrowed) {
      if (state) {
        if (!written.Take(context, watch, *state, frame[input])) return false;
        continue;
      }
      if (std::exchange(last, watch.address()) != watch.address()) loans.push_back(watch.Borrow());
      const tf::VariableLoan& loan = loans.back();
      if (loan.data() == nullptr || (loan.may_be_written() && !is_table)) return false;
      frame[input].data = loan.data();
    }
    return true;
  }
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
    : handles_(variable_handles.begin(), variable_handles.end()),
      sweeper_([this](executor::Sweeper::Garbage& garbage) { Sweep(garbage); }) {}

void DirectCall::Sweep(executor::Sweeper::Garbage& garbage) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || snapshot_ == nullptr) return;
  std::shared_ptr<Snapshot> snapshot = snapshot_;
  if (!HasCurrentSnapshot()) garbage.push_back(std::move(snapshot));
}

bool DirectCall::HasCurrentSnapshot() {
  if (snapshot_ == nullptr || snapshot_->IsCurrent()) return snapshot_ != nullptr;
  offers_to_skip_ = snapshot_->used ? 0 : pause_;
  pause_ = std::min(kLongestPause, 2 * offers_to_skip_ + 1);
  copies_.Clear();
  snapshot_ = nullptr;
  return false;
}

PerWorkspace<DirectCall::Frame>::Loan DirectCall::CurrentFrame(int workspace) {
  PerWorkspace<Frame>::Loan frame = copies_.Take(workspace);
  if (frame && frame->snapshot->IsCurrent()) return frame;
  frame.Discard();
  const std::scoped_lock lock(mutex_);
  if (!HasCurrentSnapshot()) return frame;
  snapshot_->used = true;
  std::vector<Tensor> inputs = snapshot_->inputs;
  // With reference counts of their own, so that callers do not write to the same.
  for (Tensor& input : inputs)
    input.owner = {std::make_shared<std::shared_ptr<void>>(input.owner), input.owner.get()};
  return copies_.Add(workspace, {snapshot_, std::move(inputs)});
}

void DirectCall::Offer(const std::shared_ptr<executor::Model>& region,
                       const region_op::Wiring& wiring, std::span<const Tensor> inputs,
                       std::span<const size_t> tables) {
  const std::scoped_lock lock(mutex_);
  if (HasCurrentSnapshot()) return;
  if (offers_to_skip_ > 0) {
    --offers_to_skip_;
    return;
  }
  auto snapshot = std::make_shared<Snapshot>();
  snapshot->region = region;
  snapshot->wiring = wiring;
  const executor::HostMemory host = TensorFlowMemory();
  size_t held_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [kind, index] = wiring.feeds[i];
    Tensor& input = snapshot->inputs.emplace_back(
        kind == Feed::Kind::kArgument ? Tensor{inputs[i].dtype, {}, {}, {}} : inputs[i]);
    if (kind != Feed::Kind::kVariable) continue;
    if (index >= std::ssize(handles_)) return;
    const auto watch = tf::VariableWatch::Of(HandleOf(handles_[index]), HandleOf(input));
    if (!watch) return;
    const auto states = region->states();
    if (const auto state =
            std::ranges::find(states, static_cast<int32_t>(i), &schema::State::input);
        state != states.end()) {
      snapshot->borrowed.push_back({*watch, i, false, *state});
      input = {input.dtype, input.shape, nullptr, nullptr};
      continue;
    }
    using Role = executor::Model::Role;
    const bool may_borrow = input.bytes() >= kLeastBorrowedBytes && tf::VariableWatch::CanBorrow();
    Role role = may_borrow ? region->RoleOf(static_cast<int32_t>(i)) : Role::kWeight;
    if (std::ranges::count(tables, i) > 0 && (may_borrow || watch->IsInCopyOnReadMode()))
      role = Role::kTable;
    if (role == Role::kWeight) {
      held_bytes += input.bytes();
      input.owner = host.hold(input);
      snapshot->held.push_back(*watch);
    } else {
      // Such integers may be the ids of a lookup, which must not change once they are checked.
      const bool may_be_ids = input.dtype == DType::kInt32 || input.dtype == DType::kInt64;
      snapshot->borrowed.push_back({*watch, i, role == Role::kTable && !may_be_ids});
      input = {input.dtype, input.shape, nullptr, nullptr};
    }
    if (held_bytes > kMostHeldBytes) return;
  }
  std::ranges::sort(snapshot->borrowed, {},
                    [](const Snapshot::Borrowed& each) { return each.watch.address(); });
  if (snapshot->HasStateTwice()) return;
  sweeper_.SweepOthers();
  intra_op_threads_ = LatestIntraOpThreads();
  writes_variables_ = !region->states().empty();
  snapshot_ = std::move(snapshot);
}

std::optional<std::vector<Tensor>> DirectCall::Run(std::span<const Tensor> arguments,
                                                   int64_t result_count) {
  const Caller caller(ThreadsForCall(intra_op_threads_), DeterminismIsRequired(), &footprint_);
  const PerWorkspace<Frame>::Loan frame = CurrentFrame(caller.context().workspace());
  if (!frame || std::ssize(frame->snapshot->wiring.results) != result_count) return std::nullopt;
  const Snapshot* snapshot = frame->snapshot.get();
  std::vector<Tensor>& inputs = frame->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [kind, index] = snapshot->wiring.feeds[i];
    if (kind != Feed::Kind::kArgument) continue;
    if (index >= std::ssize(arguments) || arguments[index].dtype != inputs[i].dtype)
      return std::nullopt;
    inputs[i] = arguments[index];
  }

  std::vector<tf::VariableLoan> loans;
  WrittenVariables written;
  if (!snapshot->Borrow(caller.context(), inputs, loans, written)) return std::nullopt;

  std::vector<Tensor> outputs(snapshot->region->outputs());
  snapshot->region->Run(caller.context(), inputs, outputs, written.states());
  written.Remember(outputs, known_buffers_);
  std::vector<Tensor> results;
  results.reserve(snapshot->wiring.results.size());
  for (const int32_t output : snapshot->wiring.results) results.push_back(outputs[output]);
  outputs.clear();
  for (Tensor& result : results) {
    if (!result.IsExclusive()) result = steps::CopyOf(caller.context(), result);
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
