// One launch's tasks, shared out among workers. Kernels reach it through a Context.
//
// The threads form groups, each within a cluster. The caller posts the job once for each group, to
// its leader, who wakes the rest and waits for them. A thread starts on its own consecutive share,
// then helps its group, and only then other groups.
#pragma once

#include <cstdint>
#include <span>

#include "engine/base/function_ref.h"
#include "engine/runtime/roster.h"
#include "engine/runtime/seating.h"

namespace zentf {

// The first of the `seats` is this thread's. An exception from a task is rethrown here.
void RunJob(const Seating& seating, std::span<const uint16_t> seats, const Hold* hold,
            uint32_t tasks, FunctionRef<void(int64_t)> task);

// How often this thread has called that.
uint64_t JobsOfThisThread();

}  // namespace zentf
