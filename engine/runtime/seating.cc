#include "engine/runtime/seating.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

namespace zentf {
namespace {

std::vector<int> CpusOf(const Topology::Cluster& cluster) {
  std::vector<int> cpus;
  for (const Topology::Core& core : cluster.cores)
    cpus.insert(cpus.end(), core.begin(), core.end());
  std::ranges::sort(cpus);
  return cpus;
}

}  // namespace

Seating::Seating(const Topology& topology, int budget) {
  budget = std::clamp(budget, 1, kMaxThreads);
  int64_t all_cores = 0;
  for (const Topology::Cluster& cluster : topology.clusters) all_cores += std::ssize(cluster.cores);
  int64_t cores_left = std::min<int64_t>(budget, all_cores);
  int64_t siblings_left = budget - cores_left;
  // Containers that each take a few of a host's CPUs would all crowd onto its first cluster.
  const bool pinned = budget >= topology.cpus() && topology.clusters.size() > 1;

  for (const Topology::Cluster& cluster : topology.clusters) {
    const std::vector<int> cpus = CpusOf(cluster);
    int64_t cores = std::min<int64_t>(cores_left, std::ssize(cluster.cores));
    if (cores == 0) continue;
    const int64_t siblings = std::min<int64_t>(siblings_left, std::ssize(cpus) - cores);
    cores_left -= cores;
    siblings_left -= siblings;
    if (cores_left == 0) cores += siblings_left;  // Threads for which there are no CPUs.
    const Range seats = {std::ssize(cluster_of_), std::ssize(cluster_of_) + cores + siblings};
    cluster_of_.resize(seats.end, static_cast<uint16_t>(clusters_.size()));
    clusters_.push_back({seats, cores, cluster.socket, cluster.l3_bytes});
    if (pinned) clusters_.back().cpus = cpus;
  }
}

const Seating& Seating::Here(int budget) {
  static std::array<std::atomic<const Seating*>, kMaxThreads> by_budget;
  std::atomic<const Seating*>& slot = by_budget[std::clamp(budget, 1, kMaxThreads) - 1];
  const Seating* known = slot.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Seating>(ProcessTopology(), budget);
  return slot.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

}  // namespace zentf
