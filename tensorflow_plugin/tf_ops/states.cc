#include "tensorflow_plugin/tf_ops/states.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <unordered_map>

#include "engine/steps/copy.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {

using OwnedHandle = std::unique_ptr<tf::TF_Tensor, decltype(tf::TF_DeleteTensor)>;

struct KnownBuffer {
  OwnedHandle reference;
  size_t bytes;
  std::optional<float> magnitude = {};  // Under the index's mutex.
};

namespace {

// All the regions share a buffer's one reference, so that each can tell it from a reader's.
struct BufferIndex {
  std::mutex mutex;
  std::unordered_map<const void*, std::weak_ptr<KnownBuffer>> by_address;
  std::atomic<bool> is_used = false;

  std::shared_ptr<KnownBuffer> Find(const void* data) {  // Under the mutex.
    const auto found = by_address.find(data);
    return found != by_address.end() ? found->second.lock() : nullptr;
  }
};

BufferIndex& GetBufferIndex() {
  static BufferIndex& index = *new BufferIndex;  // Kernels may outlive static objects.
  return index;
}

bool IsExclusive(const tf::VariableLock& variable, int our_references) {
  BufferIndex& index = GetBufferIndex();
  const std::scoped_lock lock(index.mutex);
  const std::shared_ptr<KnownBuffer> known = index.Find(variable.data());
  return variable.IsExclusive(our_references + (known != nullptr ? 1 : 0), ReleaseOurs);
}

}  // namespace

KnownBuffers::KnownBuffers()
    : sweeper_([this](executor::Sweeper::Garbage& garbage) {
        if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) DropAbandoned(garbage);
      }) {}

void KnownBuffers::Recall(Tensor& tensor) {
  BufferIndex& index = GetBufferIndex();
  if (!index.is_used.load(std::memory_order_relaxed) || tensor.dtype != DType::kFloat) return;
  const std::scoped_lock lock(index.mutex);
  const std::shared_ptr<KnownBuffer> known = index.Find(tensor.data);
  if (known != nullptr && known->bytes == tensor.bytes()) tensor.NoteMagnitude(known->magnitude);
}

void KnownBuffers::ForgetMagnitudes() {
  BufferIndex& index = GetBufferIndex();
  const std::scoped_lock lock(index.mutex);
  for (const auto& [data, entry] : index.by_address) {
    if (const std::shared_ptr<KnownBuffer> known = entry.lock()) known->magnitude.reset();
  }
}

void KnownBuffers::Keep(const std::shared_ptr<KnownBuffer>& buffer) {
  executor::Sweeper::Garbage garbage;
  {
    const std::scoped_lock lock(mutex_);
    DropAbandoned(garbage);
    if (std::ranges::count(kept_, buffer) > 0) return;
    kept_.push_back(buffer);
  }
  sweeper_.SweepOthers();
}

void KnownBuffers::DropAbandoned(executor::Sweeper::Garbage& garbage) {
  std::erase_if(kept_, [&](const std::shared_ptr<KnownBuffer>& buffer) {
    const bool is_abandoned = tf::IsLastReference(buffer->reference.get());
    if (is_abandoned) garbage.push_back(buffer);
    return is_abandoned;
  });
}

void WrittenVariables::TryToTake(const char* variable, schema::State state, const Tensor& input) {
  const tf::VariableLock& lock = locks_.emplace_back(variable);
  if (input.size() == 0 || lock.data() != input.data ||
      !IsExclusive(lock, TensorFlowMemory().references_per_input)) {
    return locks_.pop_back();
  }
  states_.push_back(state);
}

bool WrittenVariables::Take(const Context& context, const tf::VariableWatch& variable,
                            schema::State state, Tensor& input) {
  const tf::VariableLock& lock = locks_.emplace_back(variable.address());
  if (!variable.HasSameShape() || lock.data() == nullptr) return false;
  input = {input.dtype, input.shape, lock.data()};
  if (!IsExclusive(lock, 0)) {
    const Tensor copy = steps::CopyOf(context, input);
    const OwnedHandle handle(
        tf::TF_NewTensor(static_cast<tf::TF_DataType>(copy.dtype), copy.shape.data(), copy.rank(),
                         copy.data, copy.bytes(), ReleaseOurs,
                         new std::shared_ptr<void>(copy.owner)),
        tf::TF_DeleteTensor);
    lock.Replace(handle.get());
    input.data = lock.data();
  }
  KnownBuffers::Recall(input);
  states_.push_back(state);
  return true;
}

void WrittenVariables::Remember(steps::Tensors outputs, KnownBuffers& keeper) const {
  auto variable = locks_.begin();
  for (const schema::State state : states_) {
    const Tensor& value = outputs[state.result];
    const tf::VariableLock& variable_lock = *variable++;
    BufferIndex& index = GetBufferIndex();
    std::unique_lock lock(index.mutex);
    std::shared_ptr<KnownBuffer> known = index.Find(value.data);
    if (known == nullptr) {
      if (!value.magnitude() || !InPlaceOpsReportWrites()) continue;
      tf::TF_Tensor* handle =
          variable_lock.NewHandleOnValue(static_cast<tf::TF_DataType>(value.dtype));
      known =
          std::make_shared<KnownBuffer>(KnownBuffer{{handle, tf::TF_DeleteTensor}, value.bytes()});
      std::erase_if(index.by_address, [](const auto& entry) { return entry.second.expired(); });
      index.by_address[value.data] = known;
      index.is_used = true;
    }
    known->magnitude = value.magnitude();
    lock.unlock();
    keeper.Keep(known);
  }
}

}  // namespace zentf::tf_ops
