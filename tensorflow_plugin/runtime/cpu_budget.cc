#include "tensorflow_plugin/runtime/cpu_budget.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tensorflow_plugin/base/log.h"
#include "tensorflow_plugin/base/text.h"
#include "tensorflow_plugin/runtime/system_file.h"
#include "tensorflow_plugin/runtime/topology.h"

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
  const std::string lines = ReadSystemFile(root + "/proc/self/cgroup");
  for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    // "id:controllers:path", where v2 names no controllers.
    end = std::min(lines.find('\n', begin), lines.size());
    const std::string_view line = std::string_view(lines).substr(begin, end - begin);
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && StrCat(",", controllers, ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // A container may see its own cgroup at the top of the mount, so every ancestor is tried.
    for (std::string_view path = line.substr(second + 1);; path = path.substr(0, path.rfind('/'))) {
      const double quota = QuotaOf(StrCat(root, "/sys/fs/cgroup/", controllers, path));
      // Rounded down: spinning threads that outrun the quota are all throttled together.
      const auto cpus = static_cast<int>(std::clamp(quota, 1.0, 1e6));
      if (quota > 0) tightest = std::min(cpus, tightest.value_or(cpus));
      if (path.find('/') == std::string_view::npos) break;
    }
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
