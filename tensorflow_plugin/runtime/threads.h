// One pool of workers for the process, shared fairly among the threads that call our kernels.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/base/function_ref.h"

namespace zentf {

// Marks this thread as running kernels. While it lives, callers and workers together number at most
// `budget`, and denormals are flushed to zero, as on TensorFlow's own threads. Outside a scope all
// work runs on the calling thread.
class ThreadScope {
 public:
  explicit ThreadScope(int budget);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int outer_budget_;
  uint32_t outer_float_mode_;
};

// How many threads are worth using for work that takes one thread about `cycles`: this caller's
// share of the budget at most, and 1 inside a parallel task.
int ThreadsFor(double cycles);
inline constexpr double kUnboundedCycles = 1e18;

// Runs task(0) to task(count - 1) on up to `threads` threads, this one included. Each thread starts
// on its own consecutive share, so that layers split alike find their input in their own cache,
// and then helps the others. An exception from a task is rethrown here.
void ParallelFor(int threads, int64_t count, FunctionRef<void(int64_t)> task);

// Covers [0, count) with ranges, for items that each take about `cycles_each`.
void ParallelRanges(int64_t count, double cycles_each, FunctionRef<void(Range)> task);

}  // namespace zentf
