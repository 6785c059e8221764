// The planners, on machines that are not here.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/compute/attention/plan_attention.h"
#include "engine/compute/products/plan_gemm.h"
#include "engine/compute/windows/plan_conv.h"
#include "engine/executor/plan_shards.h"
#include "engine/microkernels/kernels.h"
#include "tests/cpp/machines.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using namespace compute;
using executor::PlanShards;

constexpr double kMillisecond = 2e6;  // In cycles, on a slow core.

// Seeded sizes, about as many of each magnitude.
class Plans : public testing::TestWithParam<BackEnd> {
 protected:
  const Using chosen_{*GetParam().kernels};

  int64_t Size(double most) {
    return std::llround(std::pow(most, std::uniform_real_distribution()(random_)));
  }

  static GemmSizes Product(int64_t rows, int64_t depth, int64_t columns) {
    const microkernels::Kernels& kernels = microkernels::ActiveKernels();
    const int vectors =
        std::min<int64_t>(kernels.gemm.panel_vectors, CeilDiv(columns, kernels.lanes));
    const int64_t bytes = 4 * depth * columns;
    return {rows,
            depth,
            columns,
            kernels.gemm.tile_rows[vectors],
            int64_t{vectors} * kernels.lanes,
            96,
            0,
            bytes > 1 << 17 ? static_cast<double>(bytes) : 0,
            0,
            true};
  }
  GemmSizes AnyProduct() { return Product(Size(9000), Size(70000), Size(9000)); }

  static WinogradSizes Layer(int64_t tiles, int64_t inputs, int64_t outputs) {
    return {tiles, 36, inputs, outputs, Product(1, 1, outputs).panels(), 1 << 20};
  }
  WinogradSizes AnyLayer() { return Layer(Size(20000), Size(1024), Size(1024)); }

  AttentionSizes AnyAttention() {
    return {Size(200), Size(2000), Size(70000), 16 * Size(8), 16 * Size(8), true};
  }

  // The portable kernels run only when asked for, so their plans need only be sound.
  static bool IsTuned() { return GetParam().name != NameOf(Isa::kPortable); }

  // plan(team) is sound on every machine, and no slower on more cores.
  template <typename Plan>
  static void CheckEverywhere(const Plan& plan) {
    for (const Seating& seating : AllMachines()) plan(Team(seating));
    double before = std::numeric_limits<double>::infinity();
    for (const Seating& seating : GrowingMachines()) {
      const double cycles = plan(Team(seating));
      EXPECT_LE(cycles, before * (1 + 1e-9)) << "on " << seating.seats() << " threads";
      if (IsTuned()) before = cycles;
    }
  }

  static void ExpectFits(const Launch& launch, const Team& team) {
    EXPECT_TRUE(launch.threads >= 1 && launch.threads <= team.threads());
    EXPECT_LE(launch.threads, launch.tasks);
    EXPECT_LE(launch.busy, launch.threads * launch.elapsed);
  }

  // That the ranges, in some order, cover [0, end) once.
  static void ExpectCover(std::vector<std::pair<int64_t, int64_t>> ranges, int64_t end) {
    std::ranges::sort(ranges);
    int64_t next = 0;
    for (const auto& [first, last] : ranges) {
      ASSERT_TRUE(first == next && last > first);
      next = last;
    }
    EXPECT_EQ(next, end);
  }

  std::mt19937 random_{0};
  const Seating flat_ = Machine(1, 64);
};

TEST_P(Plans, AProductsTasksCoverEachTermOnce) {
  for (int round = 0; round < 60; ++round) {
    const GemmSizes s = AnyProduct();
    SCOPED_TRACE(StrCat(s.rows, " x ", s.depth, " x ", s.columns));
    CheckEverywhere([&](const Team& team) {
      const GemmPlan plan = PlanGemms(team, {&s, 1});
      const Grid& grid = plan.grids[0];
      ExpectFits(plan.launch, team);
      using Span = std::pair<int64_t, int64_t>;
      std::set<std::array<Span, 3>> blocks;
      std::set<Span> axes[3];
      for (int64_t task = 0; task < plan.launch.tasks; ++task) {
        const auto [rows, panels, depth, part] = grid.BlockOf(s, task);
        const std::array<Span, 3> block = {
            {{rows.begin, rows.end}, {panels.begin, panels.end}, {depth.begin, depth.end}}};
        EXPECT_TRUE(blocks.insert(block).second);
        for (int axis = 0; axis < 3; ++axis) axes[axis].insert(block[axis]);
      }
      EXPECT_EQ(blocks.size(), axes[0].size() * axes[1].size() * axes[2].size());
      const int64_t ends[] = {s.rows, s.panels(), s.depth};
      for (int axis = 0; axis < 3; ++axis)
        ExpectCover({axes[axis].begin(), axes[axis].end()}, ends[axis]);
      EXPECT_TRUE(grid.depth_parts == 1 ||
                  grid.depth_parts == DepthParts(s.depth, s.tiles() * s.panels()));
      return plan.cycles();
    });
  }
}

TEST_P(Plans, WinogradsBlocksCoverEachTileOnce) {
  for (int round = 0; round < 100; ++round) {
    const WinogradSizes s = AnyLayer();
    SCOPED_TRACE(StrCat(s.tiles, " tiles, ", s.input_channels, " to ", s.output_channels));
    CheckEverywhere([&](const Team& team) {
      const WinogradPlan plan = PlanWinograd(team, s);
      ExpectFits(plan.launch, team);
      std::vector<std::pair<int64_t, int64_t>> tiles;
      for (int64_t block = 0; block < plan.blocks; ++block)
        tiles.emplace_back(plan.TilesOf(s, block).begin, plan.TilesOf(s, block).end);
      ExpectCover(tiles, s.tiles);
      EXPECT_LE(plan.panel_parts, s.panels);
      EXPECT_EQ(plan.launch.tasks,
                plan.blocks * plan.panel_parts * (plan.by_position ? s.positions : 1));
      return plan.cycles();
    });
  }
}

TEST_P(Plans, AttentionHasNoEmptyPart) {
  for (int round = 0; round < 200; ++round) {
    const AttentionSizes s = AnyAttention();
    SCOPED_TRACE(StrCat(s.heads, " heads, ", s.queries, " x ", s.keys));
    CheckEverywhere([&](const Team& team) {
      const AttentionPlan plan = PlanAttention(team, s);
      ExpectFits(plan.launch, team);
      EXPECT_EQ(plan.launch.tasks, s.heads * plan.query_parts * plan.key_parts);
      // Fewer queries would be summed in another order, which determinism forbids.
      EXPECT_TRUE(plan.query_parts == 1 || s.queries / plan.query_parts > microkernels::kFewRows);
      EXPECT_LE(plan.key_parts, s.keys);
      return plan.cycles();
    });
  }
}

TEST_P(Plans, ShardsCoverEachExampleOnce) {
  for (int round = 0; round < 200; ++round) {
    const int64_t weights = 1000 * Size(1e5), uses = Size(1000), examples = 1 + Size(9000);
    const schema::LayerWork work = {weights * uses, weights * uses / (16 * Size(100)), weights,
                                    Size(200)};
    SCOPED_TRACE(StrCat(examples, " examples, ", weights, " weights, used ", uses, " times"));
    CheckEverywhere([&](const Team& team) {
      const executor::ShardPlan plan = PlanShards(team, work, examples);
      std::vector<std::pair<int64_t, int64_t>> ranges;
      for (const Range some : plan.examples) {
        EXPECT_GE(some.size(), 2);
        ranges.emplace_back(some.begin, some.end);
      }
      ExpectCover(ranges, examples);
      EXPECT_LE(ranges.size(), team.threads());
      return plan.cycles;
    });
  }
}

TEST_P(Plans, AMillisecondGoesToHalfOf64Threads) {
  if (!IsTuned()) GTEST_SKIP();
  const Team team(flat_);
  for (const GemmSizes& s : {Product(1, 25088, 128), Product(16, 65536, 64)})
    EXPECT_GE(PlanGemms(team, {&s, 1}).launch.threads, 32);
  EXPECT_GE(PlanWinograd(team, Layer(49, 128, 128)).launch.threads, 32);
  EXPECT_GE(PlanAttention(team, {8, 1, 2048, 64, 64, true}).launch.threads, 32);
  for (int round = 0; round < 2000; ++round) {
    if (const GemmSizes s = AnyProduct(); WorthOf({&s, 1}) >= kMillisecond) {
      EXPECT_GE(PlanGemms(team, {&s, 1}).launch.threads, 32)
          << s.rows << " x " << s.depth << " x " << s.columns;
    }
    if (const WinogradSizes s = AnyLayer(); s.Cycles() >= kMillisecond) {
      EXPECT_GE(PlanWinograd(team, s).launch.threads, 32)
          << s.tiles << " tiles, " << s.input_channels << " to " << s.output_channels;
    }
    if (const AttentionSizes s = AnyAttention(); s.Cycles() >= kMillisecond) {
      EXPECT_GE(PlanAttention(team, s).launch.threads, 32)
          << s.heads << " heads, " << s.queries << " x " << s.keys;
    }
  }
}

TEST_P(Plans, ASmallStepKeepsToOneCluster) {
  const Seating seating = Machine(12, 8);
  EXPECT_EQ(Team(seating).Spread(1000, 110).threads, 8);
  EXPECT_EQ(Team(seating).Spread(1000, 11000).threads, 96);
}

TEST_P(Plans, SmallModelsAreShardedAtAnyBatchAndLargeOnesByCluster) {
  const schema::LayerWork mlp = {3 << 16, 768, 3 << 16, 3};
  const schema::LayerWork lstm = {32 << 17, 32 << 10, 1 << 17, 64};
  for (const int64_t examples : {128, 256, 500, 1024}) {
    EXPECT_GT(PlanShards(Team(flat_), mlp, examples).examples.size(), 1) << examples;
    EXPECT_GE(PlanShards(Team(flat_), lstm, examples).examples.size(), 32) << examples;
  }
  const Seating seating = Machine(12, 8);
  const schema::LayerWork image_net = {4'000'000'000, 11'000'000, 25'000'000, 54};
  EXPECT_EQ(PlanShards(Team(seating), image_net, 24).examples.size(), 12);
}

TEST_P(Plans, BandsGetThinnerBeforeTheyTurnOff) {
  const ChainSizes wide = {1, 112, 12, 2, 5'000, 15'000, 20'000, 3'000};
  const ChainSizes small = {1, 7, 14, 2, 30'000, 40'000, 13'000, 300'000};
  EXPECT_GE(PlanStrips(Team(flat_), wide).threads, 32);
  EXPECT_EQ(PlanStrips(Team(flat_), small).tasks, 0);
  for (const Seating& seating : AllMachines())
    EXPECT_LE(PlanStrips(Team(seating), wide).tasks, 112);
}

INSTANTIATE_TEST_SUITE_P(, Plans, testing::ValuesIn(BackEnds()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace zentf::test
