#include "engine/runtime/host_threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "engine/runtime/worker.h"

namespace zentf {
namespace {

std::atomic<int> seats_with_stand_ins = 0;  // Only one call at a time has any.

void SendStandInsAway() {
  for (int seat = 1; seat < seats_with_stand_ins; ++seat) ExpectStandIn(seat, false);
  seats_with_stand_ins = 0;
}

struct BorrowingCall {
  FunctionRef<void()> call;
  std::exception_ptr error = nullptr;
  alignas(64) std::atomic<bool> ended = false;
};

// If the host has fewer threads than seats, the offers to the rest are withdrawn, as any may be.
void RunPart(int64_t first_seat, int64_t /*end*/, void* data) {
  auto& borrowing = *static_cast<BorrowingCall*>(data);
  if (first_seat > 0) return StandIn(static_cast<int>(first_seat), borrowing.ended);
  try {
    borrowing.call();
  } catch (...) {
    borrowing.error = std::current_exception();
  }
  borrowing.ended = true;
}

}  // namespace

void WithHostThreads(ParallelFor* parallel_for, int threads, FunctionRef<void()> call) {
  threads = std::min(threads, kMaxThreads);
  int none = 0;
  if (parallel_for == nullptr || threads == 1 || CallerCount() > 0 ||
      !seats_with_stand_ins.compare_exchange_strong(none, threads)) {
    return call();
  }
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, SendStandInsAway);
  for (int seat = 1; seat < threads; ++seat) ExpectStandIn(seat, true);
  BorrowingCall borrowing = {call};
  parallel_for(0, threads, 1, RunPart, &borrowing);
  SendStandInsAway();
  if (borrowing.error) std::rethrow_exception(borrowing.error);
  if (!borrowing.ended) call();  // The host has failed to start its loop.
}

}  // namespace zentf
