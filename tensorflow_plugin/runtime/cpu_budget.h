// How many CPUs this process may keep busy.
#pragma once

#include <optional>
#include <string>

namespace zentf {

// The tightest CPU quota of this process's cgroup (v1 or v2) and its ancestors, in whole CPUs and
// at least 1. `root` is put before /proc and /sys, for tests.
std::optional<int> CgroupCpuQuota(const std::string& root = "");

// The lesser of the affinity mask and the cgroup quota, read once.
int AvailableCpus();

}  // namespace zentf
