// How matrix products are cut into tasks. A planner is a pure function of sizes and a team.
#pragma once

#include <cstdint>
#include <span>

#include "engine/runtime/team.h"

namespace zentf::compute {

// About how long one thread takes.
double ProductCycles(int64_t rows, int64_t depth, int64_t columns);

struct GemmSizes {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t tile_rows = 1;
  int64_t panel_width = 1;
  int64_t block_rows = 1;      // That run for each reading of B.
  double epilogue_cycles = 0;  // For each output.
  double far_bytes = 0;        // Of B, unless it stays in L2.
  int64_t all_weights = 0;     // The process's, in bytes, which tell whether B stays in L3.
  bool may_split_depth = false;
  double row_cycles = 0;  // That each task takes to prepare a row of A.

  int64_t tiles() const { return CeilDiv(rows, tile_rows); }
  int64_t panels() const { return CeilDiv(columns, panel_width); }
};

// The tasks of one product.
struct Grid {
  int64_t row_parts = 1;
  int64_t panel_parts = 1;
  int64_t depth_parts = 1;  // With several, each gives partial sums.
  int64_t first_task = 0;

  int64_t tasks() const { return row_parts * panel_parts * depth_parts; }

  struct Block {
    Range rows, panels, depth;
    int64_t depth_part;
  };
  Block BlockOf(const GemmSizes& sizes, int64_t task) const;
};

// A piece of the depth is a multiple of this: whole words and the usual groups, and long enough
// for its partial sums to cost little.
inline constexpr int64_t kDepthGrain = 256;

// The pieces into which a depth is cut when so few `tasks` would leave threads idle. They depend on
// the shape alone, so their sum does not depend on who ran what.
int64_t DepthParts(int64_t depth, int64_t tasks);
Range DepthPart(int64_t depth, int64_t parts, int64_t part);

struct GemmPlan {
  SmallVector<Grid, 3> grids;  // One for each product.
  Launch launch;
  double summing = 0;  // Cycles for adding up partial sums afterwards.

  double cycles() const { return launch.elapsed + summing; }
};

// For which the team should be asked.
double WorthOf(std::span<const GemmSizes> products);

// All in one launch.
GemmPlan PlanGemms(const Team& team, std::span<const GemmSizes> products);

}  // namespace zentf::compute
