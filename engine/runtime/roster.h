// The threads that are in a call to our kernels. Each posts how many threads it could use, and
// works out its own team from what all have posted, so nobody hands out seats or takes a lock.
// Two callers may briefly disagree. Then one offers work to a busy worker, and does it itself.
#pragma once

#include <atomic>
#include <cstdint>

#include "engine/runtime/team.h"

namespace zentf {

// The seats that a caller last found to be its own. Their workers stay awake for it.
class Hold {
 public:
  void Set(Range seats) {
    bounds_.store(static_cast<uint32_t>(seats.end << 16 | seats.begin), std::memory_order_relaxed);
  }
  bool Needs(int worker) const {
    const uint32_t bounds = bounds_.load(std::memory_order_relaxed);
    return static_cast<int>(bounds & 0xffff) < worker && worker < static_cast<int>(bounds >> 16);
  }

 private:
  alignas(64) std::atomic<uint32_t> bounds_ = 0;
};

// One caller's place on the roster, for the length of its call.
class Membership {
 public:
  explicit Membership(const Seating& seating);
  ~Membership();
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  // Its team of the moment, now that it could use so many threads. Only its own thread may ask.
  Team TeamFor(int threads);

  // Whether TeamFor would give another team than it last did. Its shards may all ask at once.
  bool IsOutdated() const;

  // Lives for ever. Null until it has asked for a team.
  const Hold* hold() const;

 private:
  Team CurrentTeam(uint64_t state) const;

  const Seating& seating_;
  int slot_ = -1;
  int demand_ = 1;
  Team team_;
  mutable std::atomic<uint64_t> checked_state_ = 0;  // Of the roster, when `team_` was right.
};

int CallerCount();

}  // namespace zentf
