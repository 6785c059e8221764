#include "tensorflow_plugin/executor/held_weight.h"

#include <cstring>
#include <map>
#include <mutex>

namespace zentf::executor {
namespace {

struct Registry {
  std::recursive_mutex mutex;  // A search may drop the last reference to what it has looked at.
  std::multimap<const void*, const HeldWeight*> by_address;
};

Registry& GetRegistry() {
  static Registry& registry = *new Registry;  // Kernels may outlive static objects.
  return registry;
}

}  // namespace

HeldWeight::HeldWeight(Tensor tensor, const Lender& lender)
    : tensor_(std::move(tensor)),
      lender_(lender),
      watched_(tensor_.size() > 0 && lender.may_change(tensor_)) {
  if (watched_) snapshot_.assign(tensor_.as<char>(), tensor_.as<char>() + tensor_.bytes());
}

HeldWeight::~HeldWeight() {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  auto [entry, end] = registry.by_address.equal_range(tensor_.data);
  while (entry != end && entry->second != this) ++entry;
  if (entry != end) registry.by_address.erase(entry);
}

std::shared_ptr<const HeldWeight> HeldWeight::Of(const Tensor& tensor, const Lender& lender) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  for (auto [entry, end] = registry.by_address.equal_range(tensor.data); entry != end;) {
    std::shared_ptr<const HeldWeight> known = (entry++)->second->weak_from_this().lock();
    if (known != nullptr && known->Is(tensor)) return known;
  }
  std::shared_ptr<HeldWeight> held(new HeldWeight(tensor, lender));
  registry.by_address.emplace(tensor.data, held.get());
  return held;
}

void HeldWeight::NoteWrite(const void* data, size_t bytes) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  const auto end = registry.by_address.lower_bound(static_cast<const char*>(data) + bytes);
  for (auto entry = registry.by_address.begin(); entry != end; ++entry) {
    const Tensor& weight = entry->second->tensor_;
    if (std::less()(data, static_cast<const void*>(weight.as<char>() + weight.bytes())))
      entry->second->changed_ = true;
  }
}

bool HeldWeight::Is(const Tensor& tensor) const {
  if (tensor.data != tensor_.data || tensor.dtype != tensor_.dtype || tensor.shape != tensor_.shape)
    return false;
  if (watched_ && !changed_) {
    const bool may_change = lender_.may_change(tensor_);  // Its writer may have let go of it.
    if (std::memcmp(tensor.data, snapshot_.data(), snapshot_.size()) != 0) {
      changed_ = true;
    } else if (!may_change) {
      watched_ = false;
    }
  }
  return !changed_;
}

}  // namespace zentf::executor
