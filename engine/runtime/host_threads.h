// Runs a call on the host's threads, in place of our own workers.
//
// After each parallel op, PyTorch's OpenMP threads spin for about 12 ms. Our workers would have to
// share their cores with them, and a short call would lose all that its other threads can gain. So
// the whole call becomes one parallel loop of the host's. Its first task is the call itself, and
// each other task stands in for one worker until the call has ended.
#pragma once

#include <cstdint>

#include "engine/base/function_ref.h"

namespace zentf {

// Covers [begin, end) with ranges, each of which goes to `task` on some thread. The range that has
// `begin` must run on the calling thread, and must not wait for another. torch_parallel_for is one.
using ParallelFor = int32_t(int64_t begin, int64_t end, int64_t grain,
                            void (*task)(int64_t begin, int64_t end, void* data), void* data);

// Without a `parallel_for`, or beside other callers, it only makes the call. What that throws is
// rethrown here.
void WithHostThreads(ParallelFor* parallel_for, int threads, FunctionRef<void()> call);

}  // namespace zentf
