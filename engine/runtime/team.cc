#include "engine/runtime/team.h"

#include <algorithm>
#include <cmath>

namespace zentf {
namespace {

// To post a job and collect it. Between clusters a cache line takes about four times as long.
constexpr double kLaunchCycles = 2'000;
constexpr double kFarLaunchCycles = 8'000;

// Threads never run at quite the same speed, so the others idle for this part of the last task.
constexpr double kStraggling = 0.1;

// These three are from AMD's figures for Genoa at 3 GHz, and not from measurements of ours.
constexpr double kSiblingSpeed = 0.25;
constexpr double kClusterBytesPerCycle = 16;
constexpr double kSocketBytesPerCycle = 128;

}  // namespace

bool Team::operator==(const Team& other) const {
  return threads() == other.threads() && (threads() == 1 || seats_.begin == other.seats_.begin);
}

int64_t Team::l3_bytes() const {
  if (seating_ == nullptr) return Topology::Cluster().l3_bytes;
  int64_t bytes = 0;
  for (const Piece& piece : Pieces()) bytes += piece.cluster->l3_bytes;
  return bytes;
}

int Team::ThreadsFor(double cycles) const {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, threads()));
}

SmallVector<Team::Piece, 24> Team::Pieces() const {
  SmallVector<Piece, 24> pieces;
  for (int64_t seat = seats_.begin; seat < seats_.end; seat = pieces.back().seats.end) {
    const Seating::Cluster& cluster = seating_->ClusterOf(seat);
    const Range seats = {seat, std::min(cluster.seats.end, seats_.end)};
    const bool siblings = cluster.cores < cluster.seats.size();
    pieces.push_back(
        {seats,
         siblings ? CeilDiv(seats.size() * cluster.cores, cluster.seats.size()) : seats.size(),
         &cluster});
  }
  return pieces;
}

// Within a cluster, Linux gives threads cores of their own while it can.
SmallVector<Team::Piece, 24> Team::PiecesFor(int threads) const {
  SmallVector<Piece, 24> pieces = Pieces();
  int64_t siblings = threads;
  for (const Piece& piece : pieces) siblings -= std::min(siblings, piece.cores);
  size_t used = 0;
  for (int64_t cores = threads - siblings; cores > 0; ++used) {
    Piece& piece = pieces[used];
    const int64_t extra = std::min(siblings, piece.seats.size() - piece.cores);
    piece.cores = std::min(cores, piece.cores);
    piece.seats.end = piece.seats.begin + piece.cores + extra;
    cores -= piece.cores;
    siblings -= extra;
  }
  pieces.resize(used);
  return pieces;
}

Team::Seats Team::SeatsFor(int threads) const {
  Seats seats;
  for (const Piece& piece : PiecesFor(threads)) {
    for (int64_t seat = piece.seats.begin; seat < piece.seats.end; ++seat)
      seats.push_back(static_cast<uint16_t>(seat));
  }
  return seats;
}

Team::Extent Team::ExtentOf(int threads) const {
  if (seating_ == nullptr) return {};
  // Planners ask for each candidate, so the commonest case takes no list.
  if (const Seating::Cluster& first = seating_->ClusterOf(seats_.begin);
      first.cores == first.seats.size() && seats_.begin + threads <= first.seats.end) {
    return {threads};
  }
  Extent extent = {0, 0, 0};
  const Seating::Cluster* last = nullptr;
  for (const Piece& piece : PiecesFor(threads)) {
    extent.cores += static_cast<int>(piece.cores);
    extent.clusters += 1;
    extent.sockets += last == nullptr || last->socket != piece.cluster->socket ? 1 : 0;
    last = piece.cluster;
  }
  return extent;
}

SmallVector<int, 2> Team::FewerThan(int threads) const {
  SmallVector<int, 2> fewer;
  if (threads == 1 || seats_.end <= seating_->ClusterOf(seats_.begin).seats.end) return fewer;
  for (const int count : {ExtentOf(threads).cores, static_cast<int>(Pieces()[0].cores)}) {
    if (count < threads) fewer.push_back(count);
  }
  return fewer;
}

// A team that straddles two clusters passes its activations between their caches, so teams end at
// the ends of clusters even if that makes them unequal. Take three clusters of 8 seats. Two parts
// get 8 and 16 seats. Of four parts, 1.33 are due at the end of the first cluster and 2.67 at the
// end of the second. Those round to 1 and 3, so the teams have 8, 4, 4 and 8 seats.
SmallVector<Team> Team::Split(int parts) const {
  if (parts == 1) return {*this};
  const SmallVector<Piece, 24> pieces = Pieces();
  const int64_t count = std::ssize(pieces);
  SmallVector<Team> teams;
  const auto cut = [&](Range seats, int64_t ways) {
    for (int64_t way = 0; way < ways; ++way) {
      const Range share = EvenShare(seats.size(), ways, way);
      teams.push_back(Team(*seating_, {seats.begin + share.begin, seats.begin + share.end}));
    }
  };
  // At the end of each cluster, as many teams have ended as is nearest to their due.
  int64_t begin = seats_.begin;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t end = pieces[i].seats.end;
    const int64_t later = count - 1 - i;
    const auto due = [&](int64_t seat) { return (seat - seats_.begin) * parts; };
    const int64_t made = std::ssize(teams);
    int64_t ended = (2 * due(end) + threads()) / (2 * int64_t{threads()});
    if (parts < count) {
      const bool nearest = later == 0 || due(end) + due(pieces[i + 1].seats.end) >=
                                             2 * (made + 1) * int64_t{threads()};
      ended = made + (later == 0 || (nearest && made + 1 < parts) || later < parts - made ? 1 : 0);
    } else {
      ended = std::clamp(ended, std::max(made + 1, parts - (seats_.end - end)),
                         std::min(made + end - begin, parts - later));
    }
    if (ended == made) continue;
    cut({begin, end}, ended - made);
    begin = end;
  }
  // A ragged mask may leave a cluster with a core or two, which would starve its team.
  const auto starves = [&](const Team& team) { return 2 * team.threads() * parts < threads(); };
  if (std::any_of(teams.begin(), teams.end(), starves)) {
    teams.resize(0);
    cut(seats_, parts);
  }
  return teams;
}

Launch Team::Estimate(int threads, int64_t tasks, double task_cycles, double bytes) const {
  const double alone = std::max(static_cast<double>(tasks) * task_cycles, bytes / kBytesPerCycle);
  threads = static_cast<int>(std::min<int64_t>(threads, tasks));
  if (threads <= 1) return {*this, 1, tasks, alone, alone};

  const Extent extent = ExtentOf(threads);
  const double crowding = threads / (extent.cores + kSiblingSpeed * (threads - extent.cores));
  const double task = crowding * alone / static_cast<double>(tasks);
  const double computing = task * (static_cast<double>(CeilDiv(tasks, threads)) + kStraggling);
  const double reading = bytes / std::min(kClusterBytesPerCycle * extent.clusters,
                                          kSocketBytesPerCycle * extent.sockets);
  const double overhead = extent.clusters > 1 ? kFarLaunchCycles : kLaunchCycles;
  return {*this, threads, tasks, std::max(computing, reading) + overhead, crowding * alone};
}

Launch Team::Spread(int64_t tasks, double task_cycles) const {
  return Quickest(static_cast<double>(tasks) * task_cycles,
                  [&](int threads) { return Estimate(threads, tasks, task_cycles); });
}

// This is max-min fair sharing. Take 16 seats, and callers that could use 2, 16 and 16. An even
// share is 5, which is more than the first needs. It gets its 2 at the far end, and the level rises
// to 7 for the other two. Every caller computes this from the same roster, so their teams never
// overlap, and nobody has to hand out seats.
Team Divide(const Team& all, std::span<const int> demands, int others, int index) {
  if (std::ssize(demands) + others >= all.threads()) return {};
  // Each that leaves part of its even share unused raises the share of the rest. The most
  // demanding always take what remains, so a lone caller has the same seats at every step.
  const int most = *std::ranges::max_element(demands);
  int level = 0;
  int64_t remaining = all.threads() - others;
  int greedy = static_cast<int>(demands.size());
  const auto is_modest = [&](int demand) { return demand <= level; };
  while (level < std::min<int64_t>(most - 1, remaining / greedy)) {
    const int before = level;
    level = static_cast<int>(std::min<int64_t>(most - 1, remaining / greedy));
    for (const int demand : demands) {
      if (demand <= before || !is_modest(demand)) continue;
      remaining -= demand;
      --greedy;
    }
  }

  const std::span earlier = demands.first(index);
  const Range front = {all.seats().begin, all.seats().begin + remaining};
  if (!is_modest(demands[index])) {
    return Team(all.seating(), front)
        .Split(greedy)[index - std::ranges::count_if(earlier, is_modest)];
  }
  int64_t first = front.end;
  for (const int demand : earlier) first += is_modest(demand) ? demand : 0;
  return {all.seating(), {first, first + demands[index]}};
}

}  // namespace zentf
