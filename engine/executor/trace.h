// Counts of the operations that ran and, while someone listens, the time of each step.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "engine/runtime/context.h"
#include "engine/schema/module.h"

namespace zentf::executor {

// An op is known by its index in schema::Operation. A whole call of a model comes after them.
inline constexpr size_t kRegionOpIndex = std::variant_size_v<schema::Operation>;

std::span<const std::string> OpNames();
// Each workspace has counters of its own, so that callers do not write to the same.
void CountCalls(int workspace, size_t op, uint64_t calls);
uint64_t CallsOf(size_t op);

struct StepTiming {
  std::string_view node;
  size_t op;
  int64_t start_ns;  // Since the Unix epoch, as TensorFlow's profiler counts.
  int64_t total_ns;
  int64_t own_ns;  // Without the steps inside it.
};

// Is told of each finished step, by one thread at a time, on the thread that ran the step.
class StepListener {
 public:
  virtual ~StepListener() = default;
  virtual void OnStep(const StepTiming& timing) = 0;
};

// After StopListening returns, the listener is not called again.
void StartListening(StepListener& listener);
void StopListening(StepListener& listener);
bool AnyoneListening();

// Times one step and tells the listeners, and the forecast if there is one.
class StepTimer {
 public:
  StepTimer();
  void Finish(const Context& context, std::string_view node, size_t op) const;

 private:
  int64_t start_ns_;
  int64_t reported_before_ns_;
};

}  // namespace zentf::executor
