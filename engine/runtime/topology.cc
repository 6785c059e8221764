#include "engine/runtime/topology.h"

#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "engine/base/text.h"
#include "engine/runtime/affinity.h"
#include "engine/runtime/system_file.h"

namespace zentf {
namespace {

// The number with which a file starts. A list of CPUs is known by its first.
std::optional<int> FirstNumber(const std::string& path) {
  const std::string text = ReadSystemFile(path);
  char* end = nullptr;
  const auto number = static_cast<int>(std::strtol(text.c_str(), &end, 10));
  return end != text.c_str() ? std::optional(number) : std::nullopt;
}

struct Cache {
  int first_cpu = -1;  // Without an L3, a socket is one cluster.
  std::optional<int> kibibytes = {};
};

Cache ThirdLevelOf(const std::string& cpu_folder) {
  for (int index = 0;; ++index) {
    const std::string folder = StrCat(cpu_folder, "/cache/index", index);
    const std::optional<int> level = FirstNumber(folder + "/level");
    if (!level) return {};
    if (level == 3)
      return {FirstNumber(folder + "/shared_cpu_list").value_or(-1), FirstNumber(folder + "/size")};
  }
}

Topology OneCluster(std::span<const int> cpus) {
  Topology::Cluster cluster;
  for (const int cpu : cpus) cluster.cores.push_back({cpu});
  if (cpus.empty()) cluster.cores.push_back({0});
  return {{cluster}};
}

}  // namespace

int Topology::cpus() const {
  size_t count = 0;
  for (const Cluster& cluster : clusters) {
    for (const Core& core : cluster.cores) count += core.size();
  }
  return static_cast<int>(count);
}

std::vector<int> Topology::CpusInOrder() const {
  std::vector<int> firsts, siblings;
  for (const Cluster& cluster : clusters) {
    for (const Core& core : cluster.cores) {
      firsts.push_back(core[0]);
      siblings.insert(siblings.end(), core.begin() + 1, core.end());
    }
  }
  firsts.insert(firsts.end(), siblings.begin(), siblings.end());
  return firsts;
}

Topology ReadTopology(std::span<const int> cpus, const std::string& root) {
  struct Found {
    Cache cache;
    std::map<int, Topology::Core> cores;
  };
  std::map<std::pair<int, int>, Found> by_socket_and_cache;
  for (const int cpu : cpus) {
    const std::string folder = StrCat(root, "/sys/devices/system/cpu/cpu", cpu);
    const std::optional<int> socket = FirstNumber(folder + "/topology/physical_package_id");
    const std::optional<int> core = FirstNumber(folder + "/topology/thread_siblings_list");
    if (!socket || !core) return OneCluster(cpus);
    const Cache cache = ThirdLevelOf(folder);
    Found& found = by_socket_and_cache[{*socket, cache.first_cpu}];
    found.cache = cache;
    found.cores[*core].push_back(cpu);
  }
  Topology topology;
  for (const auto& [key, found] : by_socket_and_cache) {
    Topology::Cluster& cluster = topology.clusters.emplace_back(Topology::Cluster{key.first});
    if (found.cache.kibibytes) cluster.l3_bytes = int64_t{*found.cache.kibibytes} << 10;
    for (const auto& [first_cpu, core] : found.cores) cluster.cores.push_back(core);
  }
  // Hypervisors give each virtual CPU a socket or an L3 of its own, which tells us nothing.
  const bool says_nothing = std::ssize(topology.clusters) == std::ssize(cpus) && cpus.size() != 1;
  return says_nothing ? OneCluster(cpus) : topology;
}

Topology UniformTopology(int sockets, int clusters, int cores, int siblings) {
  Topology topology;
  const int all_cores = sockets * clusters * cores;
  for (int core = 0; core < all_cores; ++core) {
    if (core % cores == 0) topology.clusters.push_back({core / (clusters * cores)});
    Topology::Core& cpus = topology.clusters.back().cores.emplace_back();
    for (int sibling = 0; sibling < siblings; ++sibling) cpus.push_back(core + sibling * all_cores);
  }
  return topology;
}

const Topology& ProcessTopology() {
  // Kernels may still run while the process exits.
  static const Topology& topology = *new Topology(ReadTopology(ProcessCpus()));
  return topology;
}

}  // namespace zentf
