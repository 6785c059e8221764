// A team is the threads that a call or a shard holds: consecutive seats. Everything here is a pure
// function of the seating, so it can be asked about a machine that is not here.
//
// Costs are in cycles of one core, in each of which it does two vector FMAs.
#pragma once

#include <cstdint>
#include <span>

#include "engine/base/dims.h"
#include "engine/runtime/seating.h"

namespace zentf {

// Handing work to a spinning thread and waiting for it costs about 2,000 cycles, and the data then
// crosses between caches, so a share should be several times that.
inline constexpr double kCyclesPerThread = 12'000;

// One core gets weights from L3 or memory at about this rate.
inline constexpr double kBytesPerCycle = 4;

// 1, 2, 3, 4, 6, 8, 12 and so on, which divide the usual counts of panels and of cores.
inline int64_t NextUsualCount(int64_t count) {
  return count % 3 == 0 ? count / 3 * 4 : CeilDiv(3 * count, 2);
}

struct Launch;

class Team {
 public:
  Team() = default;  // The calling thread alone.
  explicit Team(const Seating& seating) : Team(seating, {0, seating.seats()}) {}
  Team(const Seating& seating, Range seats) : seating_(&seating), seats_(seats) {}

  const Seating& seating() const { return *seating_; }  // If there is more than one thread.
  Range seats() const { return seats_; }
  int threads() const { return static_cast<int>(seats_.size()); }
  int64_t l3_bytes() const;
  bool operator==(const Team& other) const;

  // How many threads are worth using for work that takes one of them `cycles`.
  int ThreadsFor(double cycles) const;

  // The seats of a launch on so many threads: in as few clusters as have that many cores.
  using Seats = SmallVector<uint16_t, 64>;
  Seats SeatsFor(int threads) const;

  // At most threads() teams: of whole clusters while those last, and then of parts of a cluster.
  SmallVector<Team> Split(int parts) const;

  // What so many threads span.
  struct Extent {
    int cores = 1;
    int clusters = 1;
    int sockets = 1;
  };
  Extent ExtentOf(int threads) const;

  // Equal tasks on up to so many threads. Together they read `bytes` from memory.
  Launch Estimate(int threads, int64_t tasks, double task_cycles, double bytes = 0) const;

  // The quickest of plan(threads), for all the threads that `cycles` are worth, for those without
  // their siblings, and for those of one cluster. A plan has a `cycles()`.
  template <typename Planner>
  auto Quickest(double cycles, const Planner& plan) const {
    const int most = ThreadsFor(cycles);
    auto best = plan(most);
    for (const int fewer : FewerThan(most)) {
      if (auto other = plan(fewer); other.cycles() < best.cycles()) best = other;
    }
    return best;
  }

  // The quickest launch of equal tasks.
  Launch Spread(int64_t tasks, double task_cycles) const;

 private:
  // The team's seats in one cluster.
  struct Piece {
    Range seats;
    int64_t cores;
    const Seating::Cluster* cluster;
  };

  SmallVector<Piece, 24> Pieces() const;
  SmallVector<Piece, 24> PiecesFor(int threads) const;
  SmallVector<int, 2> FewerThan(int threads) const;

  const Seating* seating_ = nullptr;
  Range seats_ = {0, 1};
};

// Tasks that run side by side, and what they are expected to cost.
struct Launch {
  Team team;
  int threads = 1;
  int64_t tasks = 0;
  double elapsed = 0;  // From the start to the end.
  double busy = 0;     // In tasks, summed over the threads.

  double cycles() const { return elapsed; }
};

// The team of caller `index`, when the callers could use `demands` threads and there are `others`
// who need only their own. Those who need little get that, and the rest split what remains.
Team Divide(const Team& all, std::span<const int> demands, int others, int index);

}  // namespace zentf
