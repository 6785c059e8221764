#include "engine/executor/weight_cache.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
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

bool HasVersions(const Recipe& recipe, Arguments inputs) {
  return std::ranges::all_of(recipe.inputs,
                             [&](int32_t input) { return inputs.KeyOf(input).is_versioned(); });
}

// Null unless the host has a cache, and every source has a key that means the same in all
// processes.
std::optional<StoredWeights> StoredFor(const Recipe& recipe, Arguments inputs,
                                       const HostMemory& host) {
  if (host.cache == nullptr || !HasVersions(recipe, inputs)) return std::nullopt;
  std::string description = recipe.fingerprint;
  for (const int32_t input : recipe.inputs) {
    const WeightKey key = inputs.KeyOf(input);
    description +=
        StrCat(" ", key.id, ".", key.version, NameOf(inputs[input].dtype), inputs[input].shape);
  }
  return StoredWeights(host.cache, description);
}

// A result that stayed where the recipe made it would pin a piece of the activations' workspace.
void MoveToWeightMemory(Tensor& result, std::span<const Tensor> sources,
                        const storage::DiskCache* spill) {
  const auto holds = [&](const Tensor& source) { return result.LiesIn(source); };
  if (result.bytes() == 0 || (!result.ours && std::ranges::any_of(sources, holds))) return;
  if (const auto file =
          spill != nullptr ? spill->Spill({result.as<char>(), result.bytes()}) : nullptr) {
    result = {result.dtype, result.shape, const_cast<char*>(file->bytes().data()),
              std::const_pointer_cast<storage::Mapping>(file)};
    return;
  }
  const std::shared_ptr<void> copy = AllocateWeights(result.bytes());
  result = {result.dtype, result.shape, std::memcpy(copy.get(), result.data, result.bytes()), copy};
}

// The forms of a tensor that may lie in a file stay in memory, and the tensor does not.
class ReleasingStore : public compute::PackedForms::Store {
 public:
  explicit ReleasingStore(const Tensor& original) : original_(original.Borrowed()) {}

  compute::PackedForms::Matrices Get(const Context& /*context*/,
                                     const compute::PackedForms::Key& /*key*/,
                                     FunctionRef<compute::PackedForms::Matrices()> make) override {
    compute::PackedForms::Matrices made = make();
    ReleaseOriginal();
    return made;
  }

  void ReleaseOriginal() override { storage::ReleaseIfMapped(original_.data, original_.bytes()); }

 private:
  const Tensor original_;
};

}  // namespace

SharedDerived Derived::Cached(const Context& context, const Recipe& recipe, Arguments inputs,
                              const HostMemory& host) {
  auto derived = std::make_shared<Derived>();
  std::vector<Tensor> sources;
  std::string key = recipe.fingerprint;
  for (const int32_t input : recipe.inputs) {
    const auto& held = derived->sources_.emplace_back(
        HeldWeight::Of(context, inputs[input], host, inputs.KeyOf(input)));
    sources.push_back(held->Borrowed());
    key += StrCat(" ", reinterpret_cast<uintptr_t>(held.get()));
  }
  if (SharedDerived known = Table::Get().FindOrAdd(key, nullptr)) return known;
  const std::optional<StoredWeights> stored = StoredFor(recipe, inputs, host);
  derived->Derive(context, recipe, sources, true, stored ? &*stored : nullptr,
                  HasVersions(recipe, inputs) ? host.spill.get() : nullptr);
  return Table::Get().FindOrAdd(key, derived);
}

SharedDerived Derived::Fleeting(const Context& context, const Recipe& recipe, Arguments inputs) {
  auto derived = std::make_shared<Derived>();
  std::vector<Tensor> sources;
  sources.reserve(recipe.inputs.size());
  for (const int32_t input : recipe.inputs) sources.push_back(inputs[input].Borrowed());
  derived->Derive(context, recipe, sources, false, nullptr);
  return derived;
}

void Derived::Derive(const Context& context, const Recipe& recipe, std::span<const Tensor> sources,
                     bool kept, const StoredWeights* stored, const storage::DiskCache* spill) {
  const auto derive = [&] {
    std::vector<Tensor> results(recipe.executable.outputs());
    recipe.executable.Run(context, Binding(), sources, results);
    for (size_t i = 0; kept && i < results.size(); ++i)
      MoveToWeightMemory(results[i], sources, spill);
    for (size_t i = 0; spill != nullptr && i < sources.size(); ++i)
      storage::ReleaseIfMapped(sources[i].data, sources[i].bytes());
    return results;
  };
  results_ = stored != nullptr ? stored->Results(context, sources, derive) : derive();
  for (size_t i = 0; i < results_.size(); ++i) {
    forms_.emplace_back(kept, stored != nullptr  ? stored->FormsOf(i, results_[i])
                              : spill != nullptr ? std::make_unique<ReleasingStore>(results_[i])
                                                 : nullptr);
    results_[i] = std::move(results_[i]).WithForms(&forms_.back());
  }
}

bool Derived::IsOf(const Recipe& recipe, Arguments inputs) const {
  const auto is_input = [&](const auto& source, int32_t input) {
    return source->Is(inputs[input], inputs.KeyOf(input));
  };
  return std::equal(sources_.begin(), sources_.end(), recipe.inputs.begin(), recipe.inputs.end(),
                    is_input);
}

bool Derived::IsObsolete() const {
  return std::any_of(sources_.begin(), sources_.end(),
                     [](const auto& source) { return source->IsObsolete(); });
}

}  // namespace zentf::executor
