#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>

#include "engine/base/dims.h"
#include "engine/base/error.h"
#include "engine/base/function_ref.h"
#include "engine/runtime/float_mode.h"
#include "engine/runtime/memory.h"
#include "engine/runtime/roster.h"
#include "engine/runtime/team.h"

namespace zentf {

class Forecast;

inline constexpr double kUnboundedCycles = 1e18;

// What a step may use, and what is asked of it. By default that is the calling thread alone.
//
// A kernel asks for its team, has a pure planner turn its sizes and the team into a Launch, and
// runs that. A task is a callable of its index or range, with a Context before that if it needs
// one. Name that parameter `context` too: it hides the outer one, whose threads are busy.
class Context {
 public:
  // Then the bits of a result may depend on the step's inputs alone: not on the number of threads,
  // on what is cached, or on a row's place among the others.
  bool deterministic() const { return deterministic_; }

  // Whether every row must be computed, even one that seems unable to reach an output. Leaving out
  // keys regroups attention's sums by an amount that depends on the other rows.
  bool computes_padding() const { return computes_padding_ || deterministic_; }
  Context ComputingPadding() const {
    Context context = *this;
    context.computes_padding_ = true;
    return context;
  }

  // For loops, between two iterations.
  void StopIfCancelled() const {
    if (cancelled_ != nullptr && cancelled_->load(std::memory_order_relaxed)) [[unlikely]]
      throw Cancelled("Loop execution was cancelled.");
  }

  int workspace() const { return workspace_; }
  std::shared_ptr<void> Allocate(size_t bytes) const {
    return AllocateActivation(bytes, workspace_);
  }

  // Null unless this call is a rehearsal.
  Forecast* forecast() const { return forecast_; }

  // For work that takes one thread about `cycles`. It changes as other callers come and go.
  Team TeamFor(double cycles) const;

  // Runs task(0) to task(launch.tasks - 1). Each thread starts on its own consecutive share, so
  // that layers split alike find their input in their own cache, and then helps the others. An
  // exception from a task is rethrown here.
  template <typename Task>
  void Run(const Launch& launch, const Task& task) const {
    RunTasks(launch, WithContext<int64_t>(task));
  }

  // Covers [0, count) with ranges, for items that each take about `cycles_each`.
  template <typename Task>
  void ParallelRanges(int64_t count, double cycles_each, const Task& task) const {
    RunRanges(count, cycles_each, WithContext<Range>(task));
  }

  // For tasks that run whole programs. Each has a workspace of its own, and its part of
  // team.Split().
  void SideBySide(const Team& team, int count,
                  FunctionRef<void(const Context&, int64_t)> task) const;

  // For those tasks: whether the caller has since lost threads to another, or could have more.
  bool TeamIsOutdated() const { return membership_ != nullptr && membership_->IsOutdated(); }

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

  Context With(const Team& team, Forecast* forecast) const;
  void RunTasks(const Launch& launch, FunctionRef<void(const Context&, int64_t)> task) const;
  void RunRanges(int64_t count, double cycles_each,
                 FunctionRef<void(const Context&, Range)> task) const;

  Membership* membership_ = nullptr;
  std::optional<Team> team_ = Team();  // If there is none, the membership gives it.
  int workspace_ = 0;
  bool deterministic_ = false;
  bool computes_padding_ = false;
  Footprint* footprint_ = nullptr;
  Forecast* forecast_ = nullptr;
  const std::atomic<bool>* cancelled_ = nullptr;
};

// This thread, for the length of one call into our kernels.
class Caller {
 public:
  // It shares the seats with the other callers. The seating must outlive it.
  explicit Caller(const Seating& seating, bool deterministic = false,
                  Footprint* footprint = nullptr);
  explicit Caller(int budget, bool deterministic = false, Footprint* footprint = nullptr)
      : Caller(Seating::Here(budget), deterministic, footprint) {}
  ~Caller();

  const Context& context() const { return context_; }

  // The flag must outlive it, and may be null.
  void CancelWhen(const std::atomic<bool>* flag) { context_.cancelled_ = flag; }

 private:
  struct Rehearsed;

  DenormalMode denormal_mode_{true};
  Membership membership_;
  WorkspaceLease lease_;
  std::unique_ptr<Rehearsed> rehearsed_;
  Context context_;
};

}  // namespace zentf
