// Linux's affinity masks, as lists of CPU numbers in ascending order.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <span>
#include <vector>

namespace zentf {

// The main thread's, which stands for the process's. Empty if it cannot be read.
std::vector<int> ProcessCpus();

// A new thread has the mask of the one that made it, which may be pinned. This gives it the
// `preferred` CPUs that the process has, or else all that the process has.
void PlaceThread(pthread_t thread, std::span<const int> preferred);

// Whether that changed the thread's mask.
bool AllowCpu(pid_t thread, int cpu, bool allowed);

}  // namespace zentf
