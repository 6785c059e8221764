#include "engine/runtime/cpu_budget.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "engine/base/log.h"
#include "engine/base/text.h"
#include "engine/runtime/cgroup.h"
#include "engine/runtime/system_file.h"
#include "engine/runtime/topology.h"

namespace zentf {
namespace {

// In CPUs. No limit is spelled "max" or -1, and gives 0.
double QuotaOf(const std::string& folder) {
  std::string text = ReadSystemFile(folder + "/cpu.max");
  if (text.empty()) {
    text = ReadSystemFile(folder + "/cpu.cfs_quota_us") + " " +
           ReadSystemFile(folder + "/cpu.cfs_period_us");
  }
  char* rest = nullptr;
  const double quota = std::strtod(text.c_str(), &rest);
  const double period = std::strtod(rest, nullptr);
  return quota > 0 && period > 0 ? quota / period : 0;
}

// Its first number: the others are for nested regions.
std::optional<int> ReadOpenMpThreads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  if (text == nullptr || *text == '\0') return std::nullopt;
  char* rest = nullptr;
  const int64_t threads = std::strtol(text, &rest, 10);
  rest += std::strspn(rest, " \t");
  if (threads > 0 && (*rest == '\0' || *rest == ','))
    return static_cast<int>(std::min<int64_t>(threads, INT_MAX));
  Log(LogLevel::kWarning,
      StrCat("ignoring OMP_NUM_THREADS=", text, ": expected a positive whole number"));
  return std::nullopt;
}

}  // namespace

std::optional<int> CgroupCpuQuota(const std::string& root) {
  std::optional<int> tightest;
  for (const std::string& folder : CgroupFolders("cpu", root)) {
    const double quota = QuotaOf(folder);
    // Rounded down: spinning threads that outrun the quota are all throttled together.
    const auto cpus = static_cast<int>(std::clamp(quota, 1.0, 1e6));
    if (quota > 0) tightest = std::min(cpus, tightest.value_or(cpus));
  }
  return tightest;
}

const CpuLimits& ProcessLimits() {
  static const CpuLimits limits = {ProcessTopology().cpus(), CgroupCpuQuota(), ReadOpenMpThreads()};
  return limits;
}

Budget BudgetFor(const CpuLimits& limits, IntraOp intra_op) {
  Budget budget = {limits.mask, "the affinity mask"};
  const auto limit_to = [&](std::optional<int> threads, const char* source) {
    if (threads && *threads < budget.threads) budget = {*threads, source};
  };
  limit_to(limits.quota, "the cgroup's CPU quota");
  if (intra_op.threads > 0) limit_to(intra_op.threads, "TensorFlow's intra-op threads");
  if (!intra_op.chosen) limit_to(limits.open_mp, "OMP_NUM_THREADS");
  return budget;
}

}  // namespace zentf
