// How many CPUs this process may keep busy.
#pragma once

#include <optional>
#include <string>

namespace zentf {

// The tightest CPU quota of this process's cgroup (v1 or v2) and its ancestors, in whole CPUs and
// at least 1. `root` is put before /proc and /sys, for tests.
std::optional<int> CgroupCpuQuota(const std::string& root = "");

struct CpuLimits {
  int mask = 1;
  std::optional<int> quota = {};
  std::optional<int> open_mp = {};  // Ray and Spark hand out cores by OMP_NUM_THREADS.
};

// Read once.
const CpuLimits& ProcessLimits();

// TensorFlow's intra-op pool.
struct IntraOp {
  int threads = 0;      // 0 if unknown.
  bool chosen = false;  // By the user, which overrides OMP_NUM_THREADS.
};

struct Budget {
  int threads;
  const char* source;  // The limit that decides it, in words.
};

Budget BudgetFor(const CpuLimits& limits, IntraOp intra_op);

}  // namespace zentf
