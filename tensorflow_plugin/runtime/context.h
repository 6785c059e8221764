#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/base/function_ref.h"
#include "tensorflow_plugin/runtime/memory.h"
#include "tensorflow_plugin/runtime/threads.h"

namespace zentf {

inline constexpr double kUnboundedCycles = 1e18;

// What a step may use, and what is asked of it. By default that is the calling thread alone.
//
// A task is a callable of its index or range, with a Context before that if it needs one. Name that
// parameter `context` too: it hides the outer one, whose threads are busy.
class Context {
 public:
  // Then the bits of a result may depend on the step's inputs alone: not on the number of threads,
  // on what is cached, or on a row's place among the others.
  bool deterministic() const { return deterministic_; }

  int budget() const { return budget_; }
  int pool() const { return pool_; }
  std::shared_ptr<void> Allocate(size_t bytes) const { return AllocateActivation(bytes, pool_); }

  // How many threads are worth using for work that takes one thread about `cycles`: this caller's
  // share of the budget at most, and 1 inside a parallel task.
  int ThreadsFor(double cycles) const;

  // Runs task(0) to task(count - 1) on up to `threads` threads, this one included. Each thread
  // starts on its own consecutive share, so that layers split alike find their input in their own
  // cache, and then helps the others. An exception from a task is rethrown here.
  template <typename Task>
  void ParallelFor(int threads, int64_t count, const Task& task) const {
    RunTasks(threads, count, WithContext<int64_t>(task));
  }

  // Covers [0, count) with ranges, for items that each take about `cycles_each`.
  template <typename Task>
  void ParallelRanges(int64_t count, double cycles_each, const Task& task) const {
    RunRanges(count, cycles_each, WithContext<Range>(task));
  }

  // As ParallelFor, for tasks that run whole programs. Each allocates from a pool of its own.
  void ParallelPrograms(int threads, int64_t count,
                        FunctionRef<void(const Context&, int64_t)> task) const;

 private:
  friend class Caller;

  template <typename Work, typename Task>
  static auto WithContext(const Task& task) {
    return [&task]([[maybe_unused]] const Context& context, Work work) {
      if constexpr (std::is_invocable_v<Task, Work>) {
        task(work);
      } else {
        task(context, work);
      }
    };
  }

  void RunTasks(int threads, int64_t count, FunctionRef<void(const Context&, int64_t)> task) const;
  void RunRanges(int64_t count, double cycles_each,
                 FunctionRef<void(const Context&, Range)> task) const;

  int budget_ = 1;
  int pool_ = 0;
  bool deterministic_ = false;
  Footprint* footprint_ = nullptr;
};

// This thread, for the length of one call into our kernels.
class Caller {
 public:
  // It gets workers only while they and all the callers number at most `budget`.
  explicit Caller(int budget, bool deterministic = false, Footprint* footprint = nullptr);

  const Context& context() const { return context_; }

 private:
  CallerScope scope_;
  PoolLease lease_;
  Context context_;
};

}  // namespace zentf
