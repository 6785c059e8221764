// With more callers than CPUs, long calls run in the order in which they came. Linux would slice
// the time among all of them, which evicts each one's weights and makes a few calls very late.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

namespace zentf {

// Lets so many threads in at once, and the others in order.
class Queue {
 public:
  explicit Queue(int width) : width_(width) {}

  // Half as wide again as the affinity mask. Linux may wake a thread on a busy CPU, so with none to
  // spare a CPU idles at each change of turns, which costs up to a quarter of the throughput.
  static Queue& OfProcess();

  int width() const { return width_; }
  int waiting() const;

  // When its patience is over a thread goes in regardless, so no call can hold up another for long.
  void Enter(std::chrono::microseconds patience);
  void Leave();

 private:
  struct Waiter {
    std::condition_variable called;
    bool admitted = false;
  };

  const int width_;
  mutable std::mutex mutex_;
  int inside_ = 0;
  std::list<Waiter*> waiters_;
};

// How long one region's calls take, rounded down to a power of two, so that it is seldom written.
// It falls at once and rises by a step at a time, since a call that was preempted only looks long.
class UsualDuration {
 public:
  std::chrono::microseconds Get() const;
  void Observe(std::chrono::microseconds took);

 private:
  std::atomic<int64_t> microseconds_ = 1;
};

// Held for the length of a call. It does nothing while there is room for all the `callers`.
class Turn {
 public:
  Turn(Queue& queue, int callers, UsualDuration& usual);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  Queue* entered_ = nullptr;
  UsualDuration* timed_ = nullptr;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace zentf
