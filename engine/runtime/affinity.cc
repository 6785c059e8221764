#include "engine/runtime/affinity.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace zentf {
namespace {

class Mask {
 public:
  static constexpr int kCpus = 8 * CPU_SETSIZE;

  bool ReadFrom(pid_t thread) { return sched_getaffinity(thread, kBytes, sets_.data()) == 0; }
  bool GiveTo(pid_t thread) const { return sched_setaffinity(thread, kBytes, sets_.data()) == 0; }
  void GiveTo(pthread_t thread) const { pthread_setaffinity_np(thread, kBytes, sets_.data()); }

  bool Has(int cpu) const { return CPU_ISSET_S(cpu, kBytes, sets_.data()) != 0; }
  void Set(int cpu, bool allowed) {
    CPU_CLR_S(cpu, kBytes, sets_.data());
    if (allowed) CPU_SET_S(cpu, kBytes, sets_.data());
  }

 private:
  static constexpr size_t kBytes = kCpus / 8;

  std::array<cpu_set_t, kCpus / CPU_SETSIZE> sets_{};
};

}  // namespace

std::vector<int> ProcessCpus() {
  std::vector<int> cpus;
  Mask mask;
  if (!mask.ReadFrom(getpid())) return cpus;
  for (int cpu = 0; cpu < Mask::kCpus; ++cpu) {
    if (mask.Has(cpu)) cpus.push_back(cpu);
  }
  return cpus;
}

void PlaceThread(pthread_t thread, std::span<const int> preferred) {
  const std::vector<int> all = ProcessCpus();
  std::vector<int> both;
  std::ranges::set_intersection(all, preferred, std::back_inserter(both));
  Mask mask;
  for (const int cpu : both.empty() ? all : both) mask.Set(cpu, true);
  mask.GiveTo(thread);
}

bool AllowCpu(pid_t thread, int cpu, bool allowed) {
  Mask mask;
  if (!mask.ReadFrom(thread) || mask.Has(cpu) == allowed) return false;
  mask.Set(cpu, allowed);
  return mask.GiveTo(thread);
}

}  // namespace zentf
