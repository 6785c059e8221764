// How Winograd convolutions and chains of convolutions are cut into tasks. The others are products.
#pragma once

#include <cstdint>

#include "engine/runtime/team.h"

namespace zentf::compute {

// Blocks of tiles are cut between the GEMM's own tiles of rows.
inline constexpr int64_t kTileGrain = 6;

struct WinogradSizes {
  int64_t tiles = 0;
  int64_t positions = 0;  // Of a transformed tile.
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t panels = 1;
  int64_t l2_bytes = 0;

  // For one thread, and a filter that is not in L2.
  double Cycles() const;
};

// A task usually takes a block of tiles through all three phases. With too few blocks for the
// threads, they share out the output channels, and each transforms the input for itself. With far
// too few, each phase is a launch, and the products are shared out by position, so that each weight
// is read once.
struct WinogradPlan {
  int64_t blocks = 1;
  int64_t panel_parts = 1;
  bool by_position = false;
  Launch launch;          // Of the products.
  double transforms = 0;  // Cycles for the other two launches, if it goes by position.

  double cycles() const { return launch.elapsed + transforms; }
  Range TilesOf(const WinogradSizes& sizes, int64_t block) const;
};

WinogradPlan PlanWinograd(const Team& team, const WinogradSizes& sizes);

// Of one tile.
double TransformCycles(int64_t positions, int64_t channels);

// An expanding, a depthwise and a projecting convolution; see conv_chain.h.
struct ChainSizes {
  int64_t images = 0;
  int64_t rows = 0;          // Of one image, after the depthwise convolution.
  int64_t least_rows = 1;    // Of a strip that runs at full speed.
  double shared_rows = 0;    // That a strip expands again for its neighbour, in those rows.
  double expand_cycles = 0;  // These three are for one of those rows.
  double other_cycles = 0;
  double middle_floats = 0;
  double weights = 0;

  double Cycles() const {
    return static_cast<double>(images * rows) * (expand_cycles + other_cycles);
  }
};

// Each task is a strip of rows. There are none if one convolution after another is quicker.
Launch PlanStrips(const Team& team, const ChainSizes& sizes);

}  // namespace zentf::compute
