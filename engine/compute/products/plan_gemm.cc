#include "engine/compute/products/plan_gemm.h"

#include <algorithm>

#include "engine/microkernels/kernels.h"

namespace zentf::compute {
namespace {

using microkernels::kFewRows;

// What a task pays beyond its arithmetic, in cycles. A float of A comes from L3 or another core
// while the tile waits; most of B's are prefetched.
constexpr double kCyclesPerLeftFloat = 0.4;
constexpr double kCyclesPerRightFloat = 0.2;
constexpr double kCyclesPerTask = 400;

// With few rows, next to no data crosses between the threads' caches, so a second pays sooner.
constexpr double kFewRowsEagerness = 3;

// Enough for the largest machine, and few enough for the partial sums to stay small.
constexpr int64_t kMostSplitTasks = 768;

struct Choice {
  Grid grid;
  Launch launch;
  double summing = 0;

  double cycles() const { return launch.elapsed + summing; }
};

// The activations need their half of L3.
double BytesFromMemory(const Team& team, const GemmSizes& s) {
  return s.far_bytes > 0 && 2 * s.all_weights > team.l3_bytes() ? s.far_bytes : 0;
}

Choice Weigh(const Team& team, int threads, const GemmSizes& s, double bytes, const Grid& grid) {
  const int64_t rows = std::min(s.rows, CeilDiv(s.tiles(), grid.row_parts) * s.tile_rows);
  const int64_t columns =
      std::min(s.columns, CeilDiv(s.panels(), grid.panel_parts) * s.panel_width);
  const int64_t depth = DepthPart(s.depth, grid.depth_parts, 0).size();
  const double reading =
      s.far_bytes / kBytesPerCycle / static_cast<double>(grid.panel_parts * grid.depth_parts);
  double task = std::max(ProductCycles(rows, depth, columns), reading) + kCyclesPerTask +
                s.row_cycles * static_cast<double>(rows);
  if (s.rows > kFewRows) {
    const int64_t right_floats = columns * CeilDiv(rows, std::max<int64_t>(s.block_rows, 96));
    task += static_cast<double>(depth) * (kCyclesPerLeftFloat * static_cast<double>(rows) +
                                          kCyclesPerRightFloat * static_cast<double>(right_floats));
  }
  if (grid.depth_parts == 1) {
    task += s.epilogue_cycles * static_cast<double>(rows * columns);
    return {grid, team.Estimate(threads, grid.tasks(), task, bytes)};
  }
  const double each =
      s.epilogue_cycles + kCyclesPerLeftFloat * static_cast<double>(grid.depth_parts);
  return {grid, team.Estimate(threads, grid.tasks(), task, bytes),
          team.Spread(s.rows * s.panels(), each * static_cast<double>(s.panel_width)).elapsed};
}

// For few rows. Threads get their weights at uneven rates, and with short runs of panels the faster
// ones take over from the slower. But a run should fill the streaming kernel's four streams, and
// repay its own copy of A.
int64_t StreamedRuns(int threads, const GemmSizes& s) {
  constexpr int64_t kStreams = 4, kMostRunsEach = 16;
  constexpr double kLeastRunBytes = 64 << 10;
  const int64_t each = std::min(CeilDiv(s.panels(), kStreams * threads),
                                static_cast<int64_t>(s.far_bytes / kLeastRunBytes) / threads);
  return std::min(s.panels(), threads * std::clamp<int64_t>(each, 1, kMostRunsEach));
}

// Finer grids balance better, and read the operands more often. This tries a few and estimates.
Choice ChooseGrid(const Team& team, int threads, const GemmSizes& s) {
  if (s.rows == 0 || s.columns == 0) return {{0, 0}, {}};
  if (threads == 1) return Weigh(team, 1, s, 0, {});
  const double bytes = BytesFromMemory(team, s);
  const int64_t tiles = s.tiles();
  const int64_t panels = s.panels();
  Choice best =
      Weigh(team, threads, s, bytes, {1, s.rows <= kFewRows ? StreamedRuns(threads, s) : 1});
  const auto consider = [&](const Grid& grid) {
    if (const Choice other = Weigh(team, threads, s, bytes, grid); other.cycles() < best.cycles())
      best = other;
  };
  for (int64_t rounds = 1; s.rows > kFewRows && rounds <= 16; rounds *= 2) {
    const int64_t tasks = rounds * threads;
    const int64_t most_parts = std::min(tasks, panels);
    for (int64_t parts = 1; parts < most_parts; parts = NextUsualCount(parts))
      consider({std::min(tiles, tasks / parts), parts});
    consider({std::min(tiles, tasks / most_parts), most_parts});
    if (tasks >= tiles * panels) break;
  }
  if (s.may_split_depth && tiles * panels < threads)
    consider({tiles, panels, DepthParts(s.depth, tiles * panels)});
  return best;
}

}  // namespace

double ProductCycles(int64_t rows, int64_t depth, int64_t columns) {
  // Two FMAs a cycle. With few rows, loading B from L2 is the limit.
  const int lanes = microkernels::ActiveKernels().lanes;
  const int64_t padded = (columns + lanes - 1) & -lanes;
  return static_cast<double>(std::max<int64_t>(rows, kFewRows)) * static_cast<double>(depth + 2) *
         static_cast<double>(padded) / (2 * lanes);
}

int64_t DepthParts(int64_t depth, int64_t tasks) {
  return std::max<int64_t>(1, std::min(depth / kDepthGrain, kMostSplitTasks / tasks));
}

Range DepthPart(int64_t depth, int64_t parts, int64_t part) {
  if (parts == 1) return {0, depth};
  const Range grains = EvenShare(CeilDiv(depth, kDepthGrain), parts, part);
  return {grains.begin * kDepthGrain, std::min(depth, grains.end * kDepthGrain)};
}

Grid::Block Grid::BlockOf(const GemmSizes& sizes, int64_t task) const {
  const int64_t depth_part = task / (row_parts * panel_parts);
  task -= depth_part * row_parts * panel_parts;
  // Consecutive tasks run on one thread, which should keep to its own part of the larger operand.
  const bool by_rows = sizes.rows >= sizes.columns;
  const int64_t row_part = by_rows ? task / panel_parts : task % row_parts;
  const int64_t panel_part = by_rows ? task % panel_parts : task / row_parts;
  const Range tiles = EvenShare(sizes.tiles(), row_parts, row_part);
  return {{tiles.begin * sizes.tile_rows, std::min(sizes.rows, tiles.end * sizes.tile_rows)},
          EvenShare(sizes.panels(), panel_parts, panel_part),
          DepthPart(sizes.depth, depth_parts, depth_part),
          depth_part};
}

double WorthOf(std::span<const GemmSizes> products) {
  double cycles = 0;
  for (const GemmSizes& s : products) {
    cycles += std::max(ProductCycles(s.rows, s.depth, s.columns), s.far_bytes / kBytesPerCycle) +
              s.epilogue_cycles * static_cast<double>(s.rows * s.columns);
  }
  if (products.empty() || products[0].rows > kFewRows) return cycles;
  return std::max(cycles, std::min(kFewRowsEagerness * cycles, 2 * kCyclesPerThread));
}

GemmPlan PlanGemms(const Team& team, std::span<const GemmSizes> products) {
  return team.Quickest(WorthOf(products), [&](int threads) {
    GemmPlan plan = {{}, {team}};
    double bytes = 0;
    for (const GemmSizes& sizes : products) {
      const Choice choice = ChooseGrid(team, threads, sizes);
      plan.grids.push_back(choice.grid);
      plan.grids.back().first_task = plan.launch.tasks;
      plan.summing += choice.summing;
      if (products.size() == 1) {
        plan.launch = choice.launch;
        return plan;
      }
      plan.launch.tasks += choice.grid.tasks();
      plan.launch.busy += choice.launch.busy;
      bytes += BytesFromMemory(team, sizes);
    }
    const int64_t tasks = std::max<int64_t>(plan.launch.tasks, 1);
    plan.launch = team.Estimate(threads, plan.launch.tasks,
                                plan.launch.busy / static_cast<double>(tasks), bytes);
    return plan;
  });
}

}  // namespace zentf::compute
