// Made-up machines, for the planners and the threads.
#pragma once

#include <random>
#include <vector>

#include "engine/runtime/team.h"

namespace zentf::test {

inline Seating Whole(const Topology& topology) { return {topology, topology.cpus()}; }

inline Seating Machine(int clusters, int cores) {
  return Whole(UniformTopology(1, clusters, cores));
}

// Each has all the cores of the one before it.
inline std::vector<Seating> GrowingMachines() {
  return {Machine(1, 1),
          Machine(1, 2),
          Machine(1, 4),
          Machine(1, 8),
          Machine(2, 8),
          Machine(4, 8),
          Machine(8, 8),
          Machine(12, 8),
          Whole(UniformTopology(2, 12, 8)),
          Whole(UniformTopology(2, 12, 8, 2))};
}

// What a mask with each CPU in it by chance leaves of a large machine.
inline Topology Ragged(unsigned seed) {
  std::mt19937 random(seed);
  const unsigned percent = 5 + random() % 90;
  Topology topology = UniformTopology(1 + seed % 2, 1 + seed % 12, 8, 2);
  for (Topology::Cluster& cluster : topology.clusters) {
    for (Topology::Core& core : cluster.cores)
      std::erase_if(core, [&](int cpu) { return cpu > 0 && random() % 100 >= percent; });
    std::erase_if(cluster.cores, [](const Topology::Core& core) { return core.empty(); });
  }
  std::erase_if(topology.clusters, [](const auto& cluster) { return cluster.cores.empty(); });
  return topology;
}

inline std::vector<Seating> AllMachines() {
  std::vector<Seating> machines = GrowingMachines();
  machines.push_back(Machine(1, 64));
  machines.push_back(Whole(UniformTopology(1, 1, 1, 2)));
  machines.push_back(Whole(UniformTopology(2, 12, 16, 2)));
  for (unsigned seed = 0; seed < 24; ++seed) machines.push_back(Whole(Ragged(seed)));
  return machines;
}

}  // namespace zentf::test
