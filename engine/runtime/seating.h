// Where the threads of a budget sit on a topology. Each has a seat, and the seats of one cluster
// have consecutive numbers. The first seat of a team is its caller's; worker i serves seat i.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/base/dims.h"
#include "engine/runtime/topology.h"

namespace zentf {

// Two sockets of 192 cores with SMT have 768.
inline constexpr int kMaxThreads = 1024;

class Seating {
 public:
  struct Cluster {
    Range seats;
    int64_t cores = 0;  // Fewer than the seats if some of those are siblings.
    int socket = 0;
    int64_t l3_bytes = 0;
    std::vector<int> cpus = {};  // To which its workers keep. If empty, they may run anywhere.
  };

  // Takes physical cores before their siblings, and one socket before the next.
  Seating(const Topology& topology, int budget);

  // On this process's topology. It lives for ever.
  static const Seating& Here(int budget);

  int seats() const { return static_cast<int>(cluster_of_.size()); }
  const Cluster& ClusterOf(int64_t seat) const { return clusters_[cluster_of_[seat]]; }

 private:
  std::vector<Cluster> clusters_;
  std::vector<uint16_t> cluster_of_;
};

}  // namespace zentf
