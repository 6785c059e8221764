#include "engine/executor/weight_cache.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_map>

#include "engine/base/text.h"

namespace zentf::executor {
namespace {

using SharedDerived = std::shared_ptr<const Derived>;

// It owns nothing: an entry goes with the last binder that uses it.
class Table {
 public:
  static Table& Get() {
    static Table& table = *new Table;  // Kernels may outlive static objects.
    return table;
  }

  // The entry under `key`. If there is none, that is `fresh`, which may be null.
  SharedDerived FindOrAdd(const std::string& key, const SharedDerived& fresh) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& pair) { return pair.second.expired(); });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    std::weak_ptr<const Derived>& slot = entries_[key];
    if (SharedDerived found = slot.lock()) return found;
    slot = fresh;
    return fresh;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Derived>> entries_;
  size_t next_sweep_ = 0;
};

bool LiesIn(const Tensor& part, const Tensor& whole) {
  return reinterpret_cast<uintptr_t>(part.data) - reinterpret_cast<uintptr_t>(whole.data) <
         whole.bytes();
}

}  // namespace

SharedDerived Derived::Cached(const Context& context, const Recipe& recipe,
                              std::span<const Tensor> inputs, const Lender& lender) {
  auto derived = std::make_shared<Derived>();
  std::vector<Tensor> sources;
  std::string key = recipe.fingerprint;
  for (const int32_t input : recipe.inputs) {
    const auto& held =
        derived->sources_.emplace_back(HeldWeight::Of(context, inputs[input], lender));
    sources.push_back(held->Borrowed());
    key += StrCat(" ", reinterpret_cast<uintptr_t>(held.get()));
  }
  if (SharedDerived known = Table::Get().FindOrAdd(key, nullptr)) return known;
  derived->Derive(context, recipe, sources);
  return Table::Get().FindOrAdd(key, derived);
}

SharedDerived Derived::Fleeting(const Context& context, const Recipe& recipe,
                                std::span<const Tensor> inputs) {
  auto derived = std::make_shared<Derived>();
  std::vector<Tensor> sources;
  sources.reserve(recipe.inputs.size());
  for (const int32_t input : recipe.inputs) sources.push_back(inputs[input].Borrowed());
  derived->Derive(context, recipe, sources);
  return derived;
}

void Derived::Derive(const Context& context, const Recipe& recipe,
                     std::span<const Tensor> sources) {
  const bool kept = !sources_.empty();
  results_.resize(recipe.executable.outputs());
  recipe.executable.Run(context, Binding(), sources, results_);
  for (Tensor& result : results_) {
    const auto holds = [&](const Tensor& source) { return LiesIn(result, source); };
    // It would otherwise pin a piece of the activations' pool.
    if (kept && result.bytes() > 0 &&
        (result.ours || std::none_of(sources.begin(), sources.end(), holds))) {
      const std::shared_ptr<void> copy = AllocateWeights(result.bytes());
      result = {result.dtype, result.shape, std::memcpy(copy.get(), result.data, result.bytes()),
                copy};
    }
    result.forms = &forms_.emplace_back(kept);
  }
}

bool Derived::IsOf(const Recipe& recipe, std::span<const Tensor> inputs) const {
  const auto is_input = [&](const auto& source, int32_t input) {
    return source->Is(inputs[input]);
  };
  return std::equal(sources_.begin(), sources_.end(), recipe.inputs.begin(), recipe.inputs.end(),
                    is_input);
}

bool Derived::IsObsolete() const {
  return std::any_of(sources_.begin(), sources_.end(),
                     [](const auto& source) { return source->IsObsolete(); });
}

}  // namespace zentf::executor
