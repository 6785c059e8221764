// The CPUs of a machine, as a value. Tests and `zentf explain` make up machines that are not here.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace zentf {

struct Topology {
  using Core = std::vector<int>;  // The numbers of its CPUs: two with SMT.

  // The cores that share an L3: a CCD or a CCX of an EPYC.
  struct Cluster {
    int socket = 0;
    int64_t l3_bytes = int64_t{32} << 20;
    std::vector<Core> cores = {};
  };

  std::vector<Cluster> clusters;  // Socket by socket.

  int cpus() const;

  // In the order in which threads take them: a CPU of each core, and then their siblings.
  std::vector<int> CpusInOrder() const;
};

// Those `cpus` as sysfs describes them, or else as one cluster without SMT. `root` is put before
// /sys, for tests.
Topology ReadTopology(std::span<const int> cpus, const std::string& root = "");

// So many `clusters` in each socket, `cores` in each cluster and `siblings` in each core.
Topology UniformTopology(int sockets, int clusters, int cores, int siblings = 1);

// The process's CPUs, read once.
const Topology& ProcessTopology();

}  // namespace zentf
