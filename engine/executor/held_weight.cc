#include "engine/executor/held_weight.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "engine/base/log.h"
#include "engine/base/text.h"

namespace zentf::executor {
namespace {

// A write that is under way and makes progress is found at the next call, however long it takes.
// So this only has to outlast the time for which Linux may put the writing thread aside.
constexpr std::chrono::milliseconds kSettlingTime{250};

// Whoever has written to a weight in place is likely to do it again.
constexpr std::chrono::seconds kSettlingTimeAfterWrite{10};

// A view stays. References that keep coming and going are those of other nodes and other calls,
// and are ignored after this many false alarms, until none has gone for this long.
constexpr int kMostFalseAlarms = 8;
constexpr std::chrono::seconds kFalseAlarmMemory{1};

struct Registry {
  std::recursive_mutex mutex;  // A search may drop the last reference to what it has looked at.
  std::multimap<const void*, const HeldWeight*> by_address;
  std::multimap<uint64_t, const HeldWeight*> by_id;  // Those that have keys.
  std::map<const void*, HeldWeight::Clock::time_point> last_found_write;
};

Registry& GetRegistry() {
  static Registry& registry = *new Registry;  // Kernels may outlive static objects.
  return registry;
}

void RememberWrite(const void* data, HeldWeight::Clock::time_point now) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.last_found_write,
                [&](const auto& entry) { return entry.second + kSettlingTimeAfterWrite < now; });
  registry.last_found_write[data] = now;
}

HeldWeight::Clock::time_point EndOfSettling(const void* data) {
  const auto usual = HeldWeight::Clock::now() + kSettlingTime;
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.last_found_write.find(data);
  if (found == registry.last_found_write.end()) return usual;
  return std::max(usual, found->second + kSettlingTimeAfterWrite);
}

Tensor HeldCopyOf(Tensor tensor, const HostMemory& host) {
  tensor.owner = host.hold(tensor);
  return tensor;
}

}  // namespace

HeldWeight::HeldWeight(const Context& context, const Tensor& tensor, const HostMemory& host,
                       WeightKey key)
    : tensor_(HeldCopyOf(tensor, host)),
      key_(key),
      counters_(host.counters(tensor_)),
      checksums_(context, {tensor_.as<char>(), key.is_versioned() ? 0 : tensor_.bytes()}),
      borrowed_(tensor_.size() > 0 && host.may_change(tensor_)),
      settles_at_(EndOfSettling(tensor_.data)),
      host_(host) {}

HeldWeight::~HeldWeight() {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  const auto leave = [this](auto& index, auto under) {
    auto [entry, end] = index.equal_range(under);
    while (entry != end && entry->second != this) ++entry;
    if (entry != end) index.erase(entry);
  };
  leave(registry.by_address, tensor_.data);
  leave(registry.by_id, key_.id);
}

std::shared_ptr<const HeldWeight> HeldWeight::Find(const Tensor& tensor, WeightKey key) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  for (auto [entry, end] = registry.by_address.equal_range(tensor.data); entry != end;) {
    std::shared_ptr<const HeldWeight> known = (entry++)->second->weak_from_this().lock();
    if (known != nullptr && known->Is(tensor, key)) return known;
  }
  return nullptr;
}

std::shared_ptr<const HeldWeight> HeldWeight::Of(const Context& context, const Tensor& tensor,
                                                 const HostMemory& host, WeightKey key) {
  if (auto known = Find(tensor, key)) return known;
  // This reads the whole weight, so it is done without the lock, and another thread may be first.
  std::shared_ptr<HeldWeight> held(new HeldWeight(context, tensor, host, key));
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  if (auto known = Find(tensor, key)) return known;
  registry.by_address.emplace(tensor.data, held.get());
  if (key.id != 0) registry.by_id.emplace(key.id, held.get());
  return held;
}

void HeldWeight::NoteVersion(WeightKey key) {
  if (key.id == 0) return;
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  for (auto [entry, end] = registry.by_id.equal_range(key.id); entry != end; ++entry) {
    if (entry->second->key_ != key) entry->second->changed_ = true;
  }
}

void HeldWeight::NoteGone(uint64_t id) {
  Registry& registry = GetRegistry();
  const std::scoped_lock lock(registry.mutex);
  for (auto [entry, end] = registry.by_id.equal_range(id); entry != end; ++entry)
    entry->second->changed_ = true;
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

bool HeldWeight::Is(const Tensor& tensor, WeightKey key) const {
  return tensor.data == tensor_.data && key == key_ && tensor.IsLike(tensor_) && !changed_;
}

void HeldWeight::Prefetch() const {
  __builtin_prefetch(counters_[0]);
  checksums_.PrefetchSample();
}

bool HeldWeight::Check(const Call& call, const Tensor& input) const {
  if (key_.is_versioned()) return !changed_;

  // Whether a reason has ended is asked before the comparison, and recorded after it. So the last
  // comparison comes after the last write, and no other caller skips its own too early.
  const bool settled = settled_, borrowed = borrowed_, had_unknown = had_unknown_references_;
  const bool still_borrowed = borrowed && host_.may_change(tensor_);
  const bool has_unknown = HasUnknownReferences(call, input);
  const bool shared = (has_unknown || had_unknown) && !ReferencesComeAndGo(call.now);

  const bool matches = !settled || borrowed || shared || key_.id != 0
                           ? checksums_.AllMatch(call.context)
                           : checksums_.SampleMatches() && checksums_.WindowMatches(call.round);
  if (!matches) {
    RememberWrite(tensor_.data, call.now);
    changed_ = true;
  }
  if (changed_) return false;

  if (!settled && call.now >= settles_at_) settled_ = true;
  if (borrowed && !still_borrowed) borrowed_ = false;
  if (has_unknown != had_unknown) had_unknown_references_ = has_unknown;
  if (had_unknown && !has_unknown) {
    const bool in_a_row = call.now - last_false_alarm_.exchange(call.now) < kFalseAlarmMemory;
    false_alarms_ = in_a_row ? std::min(false_alarms_ + 1, kMostFalseAlarms) : 1;
  }
  if (shared && !had_unknown && LogEnabled(LogLevel::kDebug)) {
    Log(LogLevel::kDebug, StrCat("a weight of shape ", tensor_.shape, " shares its memory with ",
                                 "another tensor, so each call checks all of it for changes"));
  }
  return true;
}

bool HeldWeight::HasUnknownReferences(const Call& call, const Tensor& input) const {
  const auto& [own, whole] = counters_;
  if (own == nullptr) return false;
  constexpr int kVariableAndOurs = 2;
  const int64_t others = *own - kVariableAndOurs + (whole != nullptr ? *whole - 1 : 0);
  const auto is_counted = [&](const Tensor& each) {
    return each.data == tensor_.data && each.owner.get() != tensor_.owner.get();
  };
  if (others <= 0 || (others <= host_.references_per_input && is_counted(input))) return false;
  // A weight that several layers share may be several of the inputs.
  return !host_.is_busy() &&
         others > host_.references_per_input * std::ranges::count_if(call.inputs, is_counted);
}

bool HeldWeight::ReferencesComeAndGo(Clock::time_point now) const {
  return false_alarms_ == kMostFalseAlarms && now - last_false_alarm_.load() < kFalseAlarmMemory;
}

}  // namespace zentf::executor
