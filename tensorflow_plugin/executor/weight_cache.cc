// The weight cache. An entry holds on to the tensors that it was derived from. While we hold a
// variable's buffer TensorFlow writes every update to a new one and cannot reuse the address, so an
// equal address proves equal contents.
#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorflow_plugin/base/text.h"
#include "tensorflow_plugin/compute/packed_forms.h"
#include "tensorflow_plugin/executor/executable.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf::executor {
namespace {

// Weights that change at every call run uncached for up to this many calls between attempts.
constexpr int kLongestPause = 64;

struct Entry {
  std::vector<Tensor> sources;
  std::vector<Tensor> results;

  bool DerivesFrom(Inputs inputs) const {
    return std::equal(
        inputs.begin(), inputs.end(), sources.begin(),
        [](const Tensor& a, const Tensor& b) { return a.data == b.data && a.shape == b.shape; });
  }
};

using SharedEntry = std::shared_ptr<const Entry>;

// Lets all the functions of a model share one packed copy. It owns nothing: an entry goes with the
// last kernel that uses it.
class Table {
 public:
  static Table& Get() {
    static Table& table = *new Table;  // Kernels may outlive static objects.
    return table;
  }

  // The entry under `key`. If there is none, that is `fresh`, which may be null.
  SharedEntry FindOrAdd(const std::string& key, const SharedEntry& fresh) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& pair) { return pair.second.expired(); });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    std::weak_ptr<const Entry>& slot = entries_[key];
    if (SharedEntry found = slot.lock()) return found;
    slot = fresh;
    return fresh;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Entry>> entries_;
  size_t next_sweep_ = 0;
};

// Equal for recipes that compute the same, whatever their nodes are called.
std::string SignatureOf(schema::Program recipe) {
  for (schema::Step& step : recipe.steps) step.name.clear();
  return Encode(recipe);
}

void MarkAsWeight(Tensor& tensor) {
  if (tensor.ours) {  // It would otherwise pin a piece of the activations' pool.
    std::shared_ptr<void> copy = AllocateWeights(tensor.bytes());
    tensor = {tensor.dtype, tensor.shape, std::memcpy(copy.get(), tensor.data, tensor.bytes()),
              copy,         false,        nullptr};
  }
  tensor.forms = std::make_shared<compute::PackedForms>();
}

class CachedRecipe {
 public:
  explicit CachedRecipe(const schema::Program& recipe)
      : recipe_(recipe), signature_(SignatureOf(recipe)) {}

  void Run(Inputs inputs, Outputs outputs) {
    if (const SharedEntry entry = EntryFor(inputs)) {
      std::copy(entry->results.begin(), entry->results.end(), outputs.begin());
    } else {
      recipe_.Run(inputs, outputs);
    }
  }

 private:
  // Null if this call should not cache.
  SharedEntry EntryFor(Inputs inputs) {
    const std::scoped_lock lock(mutex_);
    if (current_ != nullptr && current_->DerivesFrom(inputs)) {
      pause_ = 0;
      return current_;
    }
    if (current_ != nullptr) {
      // Each entry in a row that never served a second call lengthens the pause.
      calls_to_skip_ = pause_;
      pause_ = std::min(kLongestPause, 2 * pause_ + 1);
    }
    std::string key = signature_;
    for (const Tensor& input : inputs) {
      key += StrCat(" ", reinterpret_cast<uintptr_t>(input.data), input.shape,
                    static_cast<int>(input.dtype));
    }
    current_ = Table::Get().FindOrAdd(key, nullptr);
    if (current_ != nullptr) return current_;
    if (calls_to_skip_ > 0) {
      --calls_to_skip_;
      return nullptr;
    }
    auto entry = std::make_shared<Entry>(
        Entry{{inputs.begin(), inputs.end()}, std::vector<Tensor>(recipe_.outputs())});
    recipe_.Run(inputs, entry->results);
    for (Tensor& result : entry->results) MarkAsWeight(result);
    return current_ = Table::Get().FindOrAdd(key, entry);
  }

  const Executable recipe_;
  const std::string signature_;
  std::mutex mutex_;
  SharedEntry current_;
  int pause_ = 0;
  int calls_to_skip_ = 0;
};

}  // namespace

Operator Make(const schema::Weights& weights) {
  return [cached = std::make_shared<CachedRecipe>(weights.recipe)](Inputs inputs, Outputs outputs) {
    cached->Run(inputs, outputs);
  };
}

}  // namespace zentf::executor
