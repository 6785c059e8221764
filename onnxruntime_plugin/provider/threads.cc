#include "onnxruntime_plugin/provider/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <thread>

#include "engine/runtime/cpu_budget.h"
#include "engine/runtime/float_mode.h"
#include "onnxruntime_plugin/ort/api.h"

namespace zentf::onnx {
namespace {

thread_local const ort::OrtKernelContext* current_context = nullptr;

// Calls `task` so many times, on this thread and on the pool's.
void OnPool(const ort::OrtKernelContext* context, int64_t times, FunctionRef<void()> task) {
  const auto run = [](void* data, size_t /*index*/) {
    (*static_cast<FunctionRef<void()>*>(data))();
  };
  if (ort::OrtStatus* failed = ort::KernelContext_ParallelFor(context, run, times, 0, &task))
    ort::ReleaseStatus(failed);
}

// A ParallelFor. ONNX Runtime hands out its tasks in any order, so they go by thread instead: the
// caller takes the first, and each other thread the next. Those stay until the first has ended.
int32_t LendPool(int64_t begin, int64_t end, int64_t /*grain*/,
                 void (*task)(int64_t, int64_t, void*), void* data) {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int64_t> next = begin + 1;
  bool has_begun = false;
  OnPool(current_context, end - begin, [&] {
    const bool is_caller = std::this_thread::get_id() == caller;
    if (is_caller && std::exchange(has_begun, true)) return;
    const int64_t own = is_caller ? begin : next++;
    if (own < end) task(own, own + 1, data);
  });
  return 0;
}

// The API does not tell the size of the pool. So each of its threads takes a task, and holds it
// until `most` have come, or until none has for longer than Linux takes to wake one.
int CountThreads(const ort::OrtKernelContext* context, int most) {
  constexpr std::chrono::milliseconds kPatience{20};
  std::mutex mutex;
  std::condition_variable changed;
  int count = 0;
  bool is_over = false;
  OnPool(context, most, [&] {
    std::unique_lock lock(mutex);
    if (is_over) return;
    is_over = ++count == most;
    changed.notify_all();
    for (int seen = count; !is_over; seen = count)
      is_over |= !changed.wait_for(lock, kPatience, [&] { return is_over || count != seen; });
    changed.notify_all();
  });
  return std::max(count, 1);
}

}  // namespace

executor::CallOptions SessionThreads::OptionsFor(const ort::OrtKernelContext* context) {
  std::call_once(counted_, [&] {
    const int most = std::min(BudgetFor(ProcessLimits(), {count_, true}).threads, kMaxThreads);
    count_ = count_ > 0 ? most : CountThreads(context, most);
  });
  current_context = context;
  return {.threads = count_, .flush_denormals = DenormalMode::Flushes(), .host_threads = LendPool};
}

}  // namespace zentf::onnx
