// Topologies, seats, and how they are split among shards and callers.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>

#include "engine/base/text.h"
#include "engine/runtime/cpu_budget.h"
#include "tests/cpp/machines.h"

namespace zentf::test {
namespace {

using Numbers = std::vector<int>;

// A sysfs of two sockets, each of two clusters of two cores. CPU n + 8 is the sibling of CPU n.
class Sysfs : public testing::Test {
 protected:
  Sysfs() {
    for (int cpu = 0; cpu < 16; ++cpu) {
      const int core = cpu % 8, first = core / 2 * 2;
      Write(cpu, "topology/physical_package_id", StrCat(core / 4));
      Write(cpu, "topology/thread_siblings_list", StrCat(core, ",", core + 8));
      for (int index = 0; index < 4; ++index)
        Write(cpu, StrCat("cache/index", index, "/level"), StrCat(std::max(index, 1)));
      Write(cpu, "cache/index3/shared_cpu_list", StrCat(first, "-", first + 1, ",", first + 8));
      Write(cpu, "cache/index3/size", "16384K");
    }
  }
  ~Sysfs() override { std::filesystem::remove_all(root_); }

  void Write(int cpu, const std::string& name, const std::string& text) const {
    const std::filesystem::path path = StrCat(root_, "/sys/devices/system/cpu/cpu", cpu, "/", name);
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  }

  const std::string root_ = testing::TempDir() + "/topology";
};

TEST_F(Sysfs, GivesClustersCoresAndSiblingsWithinTheMask) {
  const Topology topology = ReadTopology(Numbers{0, 1, 3, 6, 8, 15}, root_);
  ASSERT_EQ(topology.clusters.size(), 3);
  EXPECT_EQ(topology.clusters[0].cores, (std::vector<Numbers>{{0, 8}, {1}}));
  EXPECT_EQ(topology.clusters[1].cores, (std::vector<Numbers>{{3}}));
  EXPECT_EQ(topology.clusters[2].cores, (std::vector<Numbers>{{6}, {15}}));
  EXPECT_EQ(topology.clusters[2].socket, 1);
  EXPECT_EQ(topology.clusters[2].l3_bytes, 16 << 20);
  EXPECT_EQ(topology.CpusInOrder(), (Numbers{0, 1, 3, 6, 15, 8}));
}

TEST_F(Sysfs, ThatSaysNothingGivesOneCluster) {
  Write(5, "topology/thread_siblings_list", "what");
  for (const Numbers& cpus : {Numbers{0, 1, 99}, Numbers{0, 1, 5}, Numbers{0, 2, 4}}) {
    const Topology topology = ReadTopology(cpus, root_);
    ASSERT_EQ(topology.clusters.size(), 1);
    EXPECT_EQ(topology.clusters[0].cores.size(), 3);
  }
  EXPECT_EQ(ReadTopology({}, root_).cpus(), 1);
}

Numbers ClusterSizes(const Seating& seating) {
  Numbers sizes;
  for (int64_t seat = 0; seat < seating.seats(); seat += sizes.back())
    sizes.push_back(seating.ClusterOf(seat).seats.size());
  return sizes;
}

TEST(Seating, TakesCoresBeforeSiblingsAndOneSocketBeforeTheNext) {
  const Topology topology = UniformTopology(2, 2, 4, 2);
  EXPECT_EQ(ClusterSizes(Seating(topology, 6)), (Numbers{4, 2}));
  EXPECT_EQ(ClusterSizes(Seating(topology, 16)), (Numbers{4, 4, 4, 4}));
  EXPECT_EQ(ClusterSizes(Seating(topology, 22)), (Numbers{8, 6, 4, 4}));
  EXPECT_EQ(ClusterSizes(Seating(topology, 35)), (Numbers{8, 8, 8, 11}));
  EXPECT_EQ(Seating(topology, 8).ClusterOf(7).socket, 0);
  EXPECT_EQ(Seating(topology, 5000).seats(), kMaxThreads);
}

TEST(Seating, KeepsWorkersToClustersOnlyWhenItHasAllTheCpus) {
  const Topology topology = UniformTopology(1, 2, 2, 2);
  EXPECT_EQ(Seating(topology, 8).ClusterOf(4).cpus, (Numbers{2, 3, 6, 7}));
  EXPECT_EQ(Seating(topology, 7).ClusterOf(4).cpus, Numbers());
  EXPECT_EQ(Machine(1, 8).ClusterOf(4).cpus, Numbers());
}

TEST(Team, ALaunchTakesCoresBeforeSiblingsAndFewClusters) {
  const Seating seating = Whole(UniformTopology(1, 3, 2, 2));
  const auto seats = [&](int threads) {
    const Team::Seats found = Team(seating).SeatsFor(threads);
    return Numbers(found.begin(), found.end());
  };
  EXPECT_EQ(seats(3), (Numbers{0, 1, 4}));
  EXPECT_EQ(seats(7), (Numbers{0, 1, 2, 4, 5, 8, 9}));
  for (const Seating& machine : AllMachines()) {
    for (const Team& team : Team(machine).Split(std::min(5, machine.seats()))) {
      for (int threads = 1; threads <= team.threads(); ++threads) {
        const Team::Seats found = team.SeatsFor(threads);
        ASSERT_EQ(std::set(found.begin(), found.end()).size(), threads);
        ASSERT_EQ(found[0], team.seats().begin);
        ASSERT_LT(found.back(), team.seats().end);
      }
    }
  }
}

Numbers SizesOf(std::span<const Team> teams) {
  Numbers sizes;
  for (const Team& team : teams) sizes.push_back(team.threads());
  return sizes;
}

TEST(Team, SplitsIntoWholeClustersWhileTheyLast) {
  const Seating seating = Machine(4, 8);
  EXPECT_EQ(SizesOf(Team(seating).Split(2)), (Numbers{16, 16}));
  EXPECT_EQ(SizesOf(Team(seating).Split(3)), (Numbers{8, 16, 8}));
  EXPECT_EQ(SizesOf(Team(seating).Split(5)), (Numbers{8, 4, 4, 8, 8}));
  EXPECT_EQ(SizesOf(Team(seating, {7, 24}).Split(3)), (Numbers{6, 6, 5}));
}

TEST(Team, ASplitGivesEachSeatToOnePartAndStarvesNone) {
  for (const Seating& seating : AllMachines()) {
    for (int parts = 1; parts <= seating.seats(); ++parts) {
      const SmallVector<Team> teams = Team(seating).Split(parts);
      ASSERT_EQ(teams.size(), parts);
      int64_t next = 0;
      for (const Team& team : teams) {
        ASSERT_EQ(team.seats().begin, std::exchange(next, team.seats().end));
        ASSERT_GE(2 * team.threads() * parts, seating.seats());
      }
      ASSERT_EQ(next, seating.seats());
    }
  }
}

std::vector<Team> DivideAmong(const Seating& seating, const Numbers& demands, int others = 0) {
  std::vector<Team> teams;
  for (size_t i = 0; i < demands.size(); ++i)
    teams.push_back(Divide(Team(seating), demands, others, i));
  return teams;
}

TEST(Divide, GivesClustersThenCoresThenOnlyTheCallersOwnThread) {
  const Seating seating = Machine(12, 8);
  EXPECT_EQ(SizesOf(DivideAmong(seating, {4})), Numbers{96});
  EXPECT_EQ(SizesOf(DivideAmong(seating, Numbers(4, 256))), Numbers(4, 24));
  EXPECT_EQ(SizesOf(DivideAmong(seating, Numbers(48, 256))), Numbers(48, 2));
  EXPECT_EQ(SizesOf(DivideAmong(seating, Numbers(300, 256))), Numbers(300, 1));
  // A small call costs a large one only what it can use.
  EXPECT_EQ(SizesOf(DivideAmong(seating, {4, 256, 16}, 2)), (Numbers{4, 74, 16}));
}

TEST(Divide, NeverGivesASeatTwiceNorExceedsTheBudget) {
  std::mt19937 random(0);
  for (const Seating& seating : AllMachines()) {
    for (int round = 0; round < 30; ++round) {
      Numbers demands(1 + random() % (round < 20 ? 9 : 100));
      for (int& demand : demands) demand = 4 << 2 * (random() % 5);
      const int others = random() % 4;
      std::set<int64_t> taken;
      int threads = others;
      for (const Team& team : DivideAmong(seating, demands, others)) {
        ASSERT_GE(team.threads(), 1);
        threads += team.threads();
        for (int64_t seat = team.seats().begin; team.threads() > 1 && seat < team.seats().end;
             ++seat)
          ASSERT_TRUE(seat < seating.seats() && taken.insert(seat).second);
      }
      ASSERT_EQ(threads, std::max<int>(seating.seats(), demands.size() + others));
    }
  }
}

TEST(Budget, IsTheLeastLimitAndSaysWhich) {
  const auto words = [](const CpuLimits& limits, IntraOp intra_op) {
    const Budget budget = BudgetFor(limits, intra_op);
    return StrCat(budget.threads, " ", budget.source);
  };
  EXPECT_EQ(words({8}, {8}), "8 the affinity mask");
  EXPECT_EQ(words({8, 3, 4}, {8}), "3 the cgroup's CPU quota");
  EXPECT_EQ(words({8, {}, 2}, {8}), "2 OMP_NUM_THREADS");
  EXPECT_EQ(words({8, {}, 2}, {6, true}), "6 TensorFlow's intra-op threads");
  EXPECT_EQ(words({8, {}, 99}, {}), "8 the affinity mask");
}

}  // namespace
}  // namespace zentf::test
