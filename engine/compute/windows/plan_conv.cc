#include "engine/compute/windows/plan_conv.h"

#include <algorithm>

#include "engine/compute/products/plan_gemm.h"
#include "engine/microkernels/kernels.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// Transforming one vector at one position, with its trip through L2.
constexpr double kTransformCycles = 4;

// For a float that another core wrote, or that comes from L3.
constexpr double kCyclesPerFarFloat = 0.4;

int64_t FilterBytes(const WinogradSizes& s) {
  return s.positions * s.input_channels * s.output_channels * 4;
}

// A block of tiles goes through all three phases at once, and should stay in L2 meanwhile. But each
// block reads the whole filter, so a filter that is not in L2 needs enough tiles to hide that.
int64_t MostBlockTiles(const WinogradSizes& s) {
  const int64_t tile_bytes = s.positions * (s.input_channels + s.output_channels) * 4;
  if (FilterBytes(s) <= s.l2_bytes / 2)
    return std::clamp<int64_t>(s.l2_bytes / 3 / tile_bytes / kTileGrain, 2, 8) * kTileGrain;
  return std::clamp<int64_t>(s.l2_bytes / 2 / tile_bytes, 4 * int64_t{ActiveKernels().lanes}, 96);
}

// At one position. Prefetching overlaps most of the shorter of multiplying and reading the filter.
double PositionCycles(int64_t tiles, int64_t depth, int64_t columns, bool cached) {
  const double products = ProductCycles(tiles, depth, columns);
  const double streaming = cached ? 0 : static_cast<double>(depth * columns * 4) / kBytesPerCycle;
  return std::max(products, streaming) + 0.25 * std::min(products, streaming);
}

WinogradPlan PlanBlocks(const Team& team, int threads, const WinogradSizes& s) {
  WinogradPlan plan;
  const int64_t blocks = CeilDiv(s.tiles, MostBlockTiles(s));
  if (blocks < threads) plan.panel_parts = std::min(s.panels, CeilDiv(threads, blocks));
  const int64_t at_once = std::max<int64_t>(1, threads / plan.panel_parts);
  plan.blocks = std::min(CeilDiv(s.tiles, kTileGrain), RoundUp(blocks, at_once));
  const int64_t tiles = plan.TilesOf(s, 0).size();
  const int64_t columns = s.output_channels * CeilDiv(s.panels, plan.panel_parts) / s.panels;
  const bool cached = FilterBytes(s) <= s.l2_bytes / 2;
  const double task =
      static_cast<double>(s.positions) * PositionCycles(tiles, s.input_channels, columns, cached) +
      static_cast<double>(tiles) * TransformCycles(s.positions, s.input_channels + columns);
  plan.launch = team.Estimate(threads, plan.blocks * plan.panel_parts, task);
  return plan;
}

WinogradPlan PlanPositions(const Team& team, int threads, const WinogradSizes& s) {
  WinogradPlan plan = {CeilDiv(s.tiles, 96), s.panels, true, {}};
  const int64_t tiles = plan.TilesOf(s, 0).size();
  const double task =
      PositionCycles(tiles, s.input_channels, CeilDiv(s.output_channels, s.panels), false) +
      kCyclesPerFarFloat * static_cast<double>(tiles * s.input_channels);
  plan.launch = team.Estimate(threads, s.positions * plan.blocks * s.panels, task);
  for (const int64_t channels : {s.input_channels, s.output_channels})
    plan.transforms += team.Spread(s.tiles, 2 * TransformCycles(s.positions, channels)).elapsed;
  return plan;
}

Launch EstimateStrips(const Team& team, int threads, int64_t strips, const ChainSizes& s) {
  const auto rows = static_cast<double>(CeilDiv(s.images * s.rows, strips));
  const double again = s.images % strips == 0 ? 0 : s.shared_rows;
  return team.Estimate(
      threads, strips,
      (rows + again) * s.expand_cycles + rows * s.other_cycles + s.weights * 4 / kBytesPerCycle);
}

}  // namespace

double TransformCycles(int64_t positions, int64_t channels) {
  return kTransformCycles *
         static_cast<double>(positions * CeilDiv(channels, ActiveKernels().lanes));
}

double WinogradSizes::Cycles() const {
  return static_cast<double>(positions) *
             PositionCycles(tiles, input_channels, output_channels, false) +
         static_cast<double>(tiles) * (TransformCycles(positions, input_channels) +
                                       TransformCycles(positions, output_channels));
}

Range WinogradPlan::TilesOf(const WinogradSizes& sizes, int64_t block) const {
  const Range grains = EvenShare(CeilDiv(sizes.tiles, kTileGrain), blocks, block);
  return {grains.begin * kTileGrain, std::min(sizes.tiles, grains.end * kTileGrain)};
}

WinogradPlan PlanWinograd(const Team& team, const WinogradSizes& sizes) {
  const WinogradPlan alone = PlanBlocks(team, 1, sizes);
  return team.Quickest(sizes.Cycles(), [&](int threads) {
    // Each block reads the whole filter, which may be most of the work.
    const WinogradPlan blocks =
        std::ranges::min(PlanBlocks(team, threads, sizes), alone, {}, &WinogradPlan::cycles);
    // The transformed tiles of all the blocks then exist at once, so they must be few.
    if (2 * CeilDiv(sizes.tiles, MostBlockTiles(sizes)) >= threads) return blocks;
    const WinogradPlan positions = PlanPositions(team, threads, sizes);
    return positions.cycles() < blocks.cycles() ? positions : blocks;
  });
}

Launch PlanStrips(const Team& team, const ChainSizes& s) {
  const int64_t rows = s.images * s.rows;
  const int64_t full_speed = s.images * std::max<int64_t>(1, s.rows / s.least_rows);
  const Launch strips = team.Quickest(s.Cycles(), [&](int threads) {
    const int64_t rounds = threads == 1 ? 1 : std::clamp<int64_t>(full_speed / threads, 1, 4);
    return EstimateStrips(team, threads, std::min(rows, rounds * threads), s);
  });
  if (full_speed >= team.ThreadsFor(s.Cycles())) return strips;
  // Thinner strips repeat more work, and layers write the middle tensors out and read them back.
  constexpr int64_t kLayers = 3;
  constexpr int64_t kTasks = 1024;  // Layers can be cut as finely as is needed.
  const double layers = s.Cycles() + s.weights * 4 / kBytesPerCycle +
                        2 * kCyclesPerFarFloat * s.middle_floats * static_cast<double>(rows);
  const double apart = kLayers * team.Spread(kTasks, layers / kLayers / kTasks).elapsed;
  return strips.elapsed < apart ? strips : Launch();
}

}  // namespace zentf::compute
