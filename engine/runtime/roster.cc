#include "engine/runtime/roster.h"

#include <pthread.h>

#include <array>

namespace zentf {
namespace {

// A demand grows in such leaps, because each change makes all the callers divide the machine again.
constexpr int kDemandLeap = 4;

// The state has the number of callers in its lower half, and counts changes in its upper.
constexpr uint64_t kChange = uint64_t{1} << 32;

struct Roster {
  alignas(64) std::atomic<uint64_t> state = 0;
  // Of the callers who could use more than their own thread. A free slot has 0.
  alignas(64) std::array<std::atomic<uint16_t>, kMaxThreads> demands = {};
  std::atomic<int> slots_used = 0;
  std::array<Hold, kMaxThreads> holds;
};

constinit Roster roster;

int CallersIn(uint64_t state) { return static_cast<int>(state % kChange); }

void ForgetCallers() {
  roster.state = 0;
  for (int slot = 0; slot < roster.slots_used; ++slot) roster.demands[slot] = 0;
}

// -1 if there is none.
int TakeSlot(int demand) {
  for (int slot = 0; slot < kMaxThreads; ++slot) {
    uint16_t free = 0;
    if (roster.demands[slot] != 0 || !roster.demands[slot].compare_exchange_strong(free, demand))
      continue;
    int used = roster.slots_used;
    while (used <= slot && !roster.slots_used.compare_exchange_weak(used, slot + 1)) {
    }
    return slot;
  }
  return -1;
}

}  // namespace

Membership::Membership(const Seating& seating) : seating_(seating) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, ForgetCallers);
  roster.state += kChange + 1;
}

Membership::~Membership() {
  if (slot_ >= 0) {
    roster.holds[slot_].Set({});
    roster.demands[slot_] = 0;
  }
  roster.state += kChange - 1;
}

Team Membership::TeamFor(int threads) {
  if (demand_ < std::min(threads, seating_.seats())) {
    int demand = demand_;
    while (demand < std::min(threads, seating_.seats())) demand *= kDemandLeap;
    if (slot_ < 0) slot_ = TakeSlot(demand);
    if (slot_ < 0) return {};
    roster.demands[slot_] = static_cast<uint16_t>(demand_ = demand);
    roster.state += kChange;
  }
  const uint64_t state = roster.state.load(std::memory_order_acquire);
  if (slot_ >= 0 && state != checked_state_.load(std::memory_order_relaxed)) {
    team_ = CurrentTeam(state);
    checked_state_.store(state, std::memory_order_relaxed);
    roster.holds[slot_].Set(team_.seats());
  }
  return team_;
}

bool Membership::IsOutdated() const {
  const uint64_t state = roster.state.load(std::memory_order_acquire);
  if (slot_ < 0 || state == checked_state_.load(std::memory_order_relaxed)) return false;
  if (CurrentTeam(state) != team_) return true;
  checked_state_.store(state, std::memory_order_relaxed);
  return false;
}

const Hold* Membership::hold() const { return slot_ >= 0 ? &roster.holds[slot_] : nullptr; }

Team Membership::CurrentTeam(uint64_t state) const {
  const int callers = CallersIn(state);
  if (callers == 1) return Team(seating_);
  if (callers >= seating_.seats()) return {};
  SmallVector<int, 64> demands;
  int index = 0;
  for (int slot = 0, used = roster.slots_used; slot < used; ++slot) {
    if (slot == slot_) index = static_cast<int>(demands.size());
    const int demand = slot == slot_ ? demand_ : roster.demands[slot].load();
    if (demand != 0) demands.push_back(demand);
  }
  const int others = std::max(0, callers - static_cast<int>(demands.size()));
  return Divide(Team(seating_), demands, others, index);
}

int CallerCount() { return CallersIn(roster.state.load(std::memory_order_relaxed)); }

}  // namespace zentf
