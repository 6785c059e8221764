#include "engine/runtime/turns.h"

#include <pthread.h>

#include <algorithm>
#include <bit>

#include "engine/base/settings.h"
#include "engine/runtime/cpu_budget.h"

namespace zentf {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// A shorter call mostly ends within its time slice, and would feel the cost of being woken.
constexpr microseconds kWorthQueueing(1000);

// In waits that are to be expected. Two of these make up for the rounding of the usual duration.
constexpr int kPatience = 4;

}  // namespace

Queue& Queue::OfProcess() {
  // A forked child starts afresh, since those inside and the lock's holder are gone.
  static Queue* queue = [] {
    pthread_atfork(nullptr, nullptr, [] { queue = new Queue(queue->width()); });
    return new Queue((3 * ProcessLimits().mask + 1) / 2);
  }();
  return *queue;
}

int Queue::waiting() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(waiters_.size());
}

void Queue::Enter(microseconds patience) {
  std::unique_lock lock(mutex_);
  if (inside_ >= width_) {
    Waiter self;
    const auto place = waiters_.insert(waiters_.end(), &self);
    if (self.called.wait_for(lock, patience, [&] { return self.admitted; })) return;
    waiters_.erase(place);
  }
  ++inside_;
}

void Queue::Leave() {
  const std::lock_guard lock(mutex_);
  if (waiters_.empty() || inside_ > width_) {
    --inside_;
    return;
  }
  waiters_.front()->admitted = true;
  waiters_.front()->called.notify_one();
  waiters_.pop_front();
}

microseconds UsualDuration::Get() const {
  return microseconds(microseconds_.load(std::memory_order_relaxed));
}

void UsualDuration::Observe(microseconds took) {
  const int64_t usual = Get().count();
  const auto bounded = static_cast<uint64_t>(std::clamp<int64_t>(took.count(), 1, 2 * usual));
  const auto next = static_cast<int64_t>(std::bit_floor(bounded));
  if (next != usual) microseconds_.store(next, std::memory_order_relaxed);
}

Turn::Turn(Queue& queue, int callers, UsualDuration& usual) {
  if (callers <= queue.width() || !Enabled(Feature::kQueue)) return;
  if (const microseconds duration = usual.Get(); duration >= kWorthQueueing) {
    queue.Enter(kPatience * duration * callers / queue.width());
    entered_ = &queue;
  }
  timed_ = &usual;
  start_ = steady_clock::now();
}

Turn::~Turn() {
  if (timed_ == nullptr) return;
  timed_->Observe(std::chrono::duration_cast<microseconds>(steady_clock::now() - start_));
  if (entered_ != nullptr) entered_->Leave();
}

}  // namespace zentf
