#include "tensorflow_plugin/runtime/cpu_budget.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tensorflow_plugin/base/text.h"

namespace zentf {
namespace {

// The start of a small file, or nothing.
std::string ReadFile(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return "";
  std::string text(size_t{1} << 14, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  std::fclose(file);
  return text;
}

// In CPUs. No limit is spelled "max" or -1, and gives 0.
double QuotaOf(const std::string& folder) {
  std::string text = ReadFile(folder + "/cpu.max");
  if (text.empty()) {
    text = ReadFile(folder + "/cpu.cfs_quota_us") + " " + ReadFile(folder + "/cpu.cfs_period_us");
  }
  char* rest = nullptr;
  const double quota = std::strtod(text.c_str(), &rest);
  const double period = std::strtod(rest, nullptr);
  return quota > 0 && period > 0 ? quota / period : 0;
}

int AffinityCount() {
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1,024 CPUs.
  if (sched_getaffinity(getpid(), sizeof(mask), mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof(mask), mask.data());
}

}  // namespace

std::optional<int> CgroupCpuQuota(const std::string& root) {
  std::optional<int> tightest;
  const std::string lines = ReadFile(root + "/proc/self/cgroup");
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

int AvailableCpus() {
  static const int cpus = std::min(AffinityCount(), CgroupCpuQuota().value_or(INT32_MAX));
  return cpus;
}

}  // namespace zentf
