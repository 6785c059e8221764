// One pool of workers for the process, shared fairly among the threads that call our kernels.
// Kernels reach it through a Context.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/base/function_ref.h"

namespace zentf {

inline constexpr int kMaxThreads = 256;

// Counts this thread among the callers, and flushes denormals to zero as TensorFlow's threads do.
class CallerScope {
 public:
  CallerScope();
  ~CallerScope();
  CallerScope(const CallerScope&) = delete;
  CallerScope& operator=(const CallerScope&) = delete;

 private:
  uint32_t outer_float_mode_;
};

// At least 1.
int CallerCount();

// Cuts the tasks into `parts` shares, at most kMaxThreads, and offers all but the first to workers.
// Workers join only while they and the callers number at most `budget`.
void ShareOut(int budget, int parts, uint32_t count, FunctionRef<void(int64_t)> task);

}  // namespace zentf
