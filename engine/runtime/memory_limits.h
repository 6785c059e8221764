// How much memory and address space this process may spend on being ready for the next call.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace zentf {

// The tightest memory limit of this process's cgroup (v1 or v2) and its ancestors, in bytes. `root`
// is put before /proc and /sys, for tests.
std::optional<size_t> CgroupMemoryLimit(const std::string& root = "");

// The free memory, in bytes, that may stay resident between calls.
struct IdleLimits {
  size_t each_workspace;
  size_t weights;
};

struct MemoryDemand {
  int workspaces = 1;  // That have been used.
  int budget = 1;      // Of threads.
  std::optional<size_t> memory_limit = {};
};

IdleLimits IdleLimitsFor(const MemoryDemand& demand);

// How much to map ahead of need: `wanted`, unless `ulimit -v` or `ulimit -d` leaves too little room
// for hundreds of callers to do the same. It is a whole number of pages if `wanted` is.
size_t AffordableMapping(size_t wanted);

}  // namespace zentf
