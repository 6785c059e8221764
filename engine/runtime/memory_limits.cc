#include "engine/runtime/memory_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "engine/runtime/cgroup.h"
#include "engine/runtime/system_file.h"

namespace zentf {
namespace {

// What one workspace keeps between calls. Enough for the activations of large batches; a rare giant
// is given back at once.
constexpr size_t kIdleBytesPerWorkspace = size_t{1} << 30;

// All the workspaces together keep two such, or this much for each thread if that is more.
constexpr size_t kIdleBytesPerThread = size_t{128} << 20;

// Weights that change are packed again into the pages of the old ones.
constexpr size_t kIdleWeightBytes = size_t{64} << 20;

// Of a container's memory, idle activations take a quarter at most, and idle weights this much.
constexpr size_t kActivationDivisor = 4;
constexpr size_t kWeightDivisor = 32;

// Each of up to 256 workspaces has two mappings, for tensors and for scratch.
constexpr size_t kMostMappings = 512;

// The numbers of /proc/self/statm, in pages, and the two among them that have limits.
using ProcessSizes = std::array<size_t, 6>;
constexpr int kAllMappings = 0, kWritableMappings = 5;

ProcessSizes ReadProcessSizes() {
  std::string text = ReadSystemFile("/proc/self/statm");
  char* rest = text.data();
  ProcessSizes sizes = {};
  for (size_t& size : sizes) size = std::strtoull(rest, &rest, 10);
  return sizes;
}

}  // namespace

std::optional<size_t> CgroupMemoryLimit(const std::string& root) {
  std::optional<size_t> tightest;
  for (const std::string& folder : CgroupFolders("memory", root)) {
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
      // No limit is spelled "max", which gives 0, or else as a huge number.
      const size_t limit = std::strtoull(ReadSystemFile(folder + file).c_str(), nullptr, 10);
      if (limit > 0) tightest = std::min(limit, tightest.value_or(limit));
    }
  }
  return tightest;
}

IdleLimits IdleLimitsFor(const MemoryDemand& demand) {
  const size_t limit = demand.memory_limit.value_or(SIZE_MAX);
  const size_t wanted = std::max(2 * kIdleBytesPerWorkspace, kIdleBytesPerThread * demand.budget);
  const size_t all_workspaces = std::min(wanted, limit / kActivationDivisor);
  return {std::min(kIdleBytesPerWorkspace, all_workspaces / demand.workspaces),
          std::min(kIdleWeightBytes, limit / kWeightDivisor)};
}

size_t AffordableMapping(size_t wanted) {
  const size_t page = getpagesize();
  for (const auto& [resource, field] :
       {std::pair(RLIMIT_AS, kAllMappings), std::pair(RLIMIT_DATA, kWritableMappings)}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    const size_t allowed = limit.rlim_cur / page;
    const size_t room = allowed - std::min(allowed, ReadProcessSizes()[field]);
    wanted = std::min(wanted, std::max<size_t>(1, room / kMostMappings) * page);
  }
  return wanted;
}

}  // namespace zentf
