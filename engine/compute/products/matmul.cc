#include "engine/compute/products/matmul.h"

#include <algorithm>
#include <map>

#include "engine/compute/integers/symmetric_gemm.h"
#include "engine/compute/products/integer_gemm.h"
#include "engine/compute/weights/scheme.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::kFewRows;

// Packing costs about as much as multiplying this many rows.
constexpr int64_t kRowsWorthPacking = 16;

// Up to 6 x 6 matrices, summing the rows of B beats packing them.
constexpr int64_t kMostTinyTerms = 36;

// To the planner, a product in integers is one of so much less depth. VNNI gains more.
constexpr int64_t kIntegerSpeedUp = 2;

// Of the outputs that one task adds up from partial sums.
constexpr int64_t kSummedColumns = 64;

GemmSizes SizesOf(const Context& context, const Gemm& gemm) {
  const PackedMatrix& b = *gemm.b;
  const auto* quantised = gemm.RowsAs<QuantisedRows>();
  const IntegerRows* integers = quantised != nullptr ? quantised->integers : nullptr;
  const int64_t group_depth = b.layout.group_rows * ValuesPerWord(b.format);
  const bool whole_groups = group_depth >= b.depth || kDepthGrain % group_depth == 0;
  GemmSizes sizes = {
      .rows = gemm.a.rows,
      .depth = integers != nullptr ? b.depth / kIntegerSpeedUp : b.depth,
      .columns = b.columns,
      .tile_rows = ActiveKernels().gemm.tile_rows[b.panel_width / ActiveKernels().lanes],
      .panel_width = b.panel_width,
      .block_rows = integers != nullptr ? integers->BlockRows() : BlockRows(b),
      .epilogue_cycles = gemm.epilogue->CyclesPerElement(),
      .far_bytes = IsSmall(b) ? 0 : static_cast<double>(b.bytes()),
      .all_weights = static_cast<int64_t>(LiveWeightBytes()),
      .may_split_depth = !context.deterministic() && integers == nullptr && whole_groups};
  if (!IsSymmetric(b.format)) return sizes;
  sizes.depth = static_cast<int64_t>(static_cast<double>(b.depth) / SpeedUpOf(b.format));
  sizes.tile_rows = microkernels::kSymmetricTileRows;
  sizes.epilogue_cycles += 2.0 / ActiveKernels().lanes;
  sizes.may_split_depth = false;
  // It takes about twice as long when the floats come from another core.
  if (!gemm.RowsAs<CodedRows>()) sizes.row_cycles = 2 * QuantisingCycles(b.format, b.depth);
  return sizes;
}

// A product of few rows is never cut between them.
bool IsUniform(const Context& context, const Gemm& gemm) {
  return context.deterministic() && gemm.a.rows > kFewRows;
}

// A product's sums over each part of its depth.
class PartialSums {
 public:
  PartialSums(const Context& context, const Gemm& gemm, int64_t columns, int64_t parts)
      : gemm_(gemm),
        columns_(columns),
        parts_(parts),
        memory_(context.Allocate(parts * gemm.a.rows * columns * sizeof(float))) {}

  // The product whose C is one part's sums.
  Gemm GemmOf(int64_t part) const {
    Gemm gemm = gemm_;
    gemm.c = Row(part, 0);
    gemm.c_stride = columns_;
    gemm.epilogue = &Epilogue::Nothing();
    return gemm;
  }

  // In order, and then through the epilogue.
  void AddUp(const Context& context) const {
    const int64_t strips = CeilDiv(columns_, kSummedColumns);
    const double each = gemm_.epilogue->CyclesPerElement() + 0.4 * static_cast<double>(parts_);
    context.ParallelRanges(gemm_.a.rows * strips, each * kSummedColumns, [&](Range tasks) {
      const ScratchOf<const float*> sources(parts_);
      const Scratch sums(kSummedColumns);  // C may be the residual.
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t row = task / strips;
        const int64_t column = task % strips * kSummedColumns;
        const int64_t width = std::min(kSummedColumns, columns_ - column);
        for (int64_t part = 0; part < parts_; ++part)
          sources.data()[part] = Row(part, row) + column;
        ActiveKernels().reduce.combine({sources.data(), parts_}, width, sums.data());
        gemm_.epilogue->Apply(gemm_.first_row + row, gemm_.first_column + column,
                              {sums.data(), width},
                              {gemm_.c + row * gemm_.c_stride + column, gemm_.c_stride, 1, width});
      }
    });
  }

 private:
  float* Row(int64_t part, int64_t row) const {
    return static_cast<float*>(memory_.get()) + (part * gemm_.a.rows + row) * columns_;
  }

  const Gemm& gemm_;
  const int64_t columns_;
  const int64_t parts_;
  const std::shared_ptr<void> memory_;
};

void ApplyEpilogue(const Gemm& gemm, Range rows, Range columns) {
  gemm.epilogue->Apply(gemm.first_row + rows.begin, gemm.first_column + columns.begin,
                       {gemm.c + rows.begin * gemm.c_stride + columns.begin, gemm.c_stride,
                        rows.size(), columns.size()});
}

// Each output is the dot product of two contiguous vectors, so nothing is packed or padded.
void MultiplyWholeDots(const Context& context, const Gemm& gemm, const Matrix& b_transposed) {
  const auto dots = ActiveKernels().reduce.dots;
  const Matrix& a = gemm.a;
  const double cycles = 0.25 * static_cast<double>(a.columns);
  if (b_transposed.rows == 1 && gemm.c_stride == 1) {
    context.ParallelRanges(a.rows, cycles, [&](Range rows) {
      dots({a.floats() + rows.begin * a.row_stride, a.row_stride}, rows.size(),
           b_transposed.floats(), a.columns, gemm.c + rows.begin);
      ApplyEpilogue(gemm, rows, {0, 1});
    });
    return;
  }
  context.ParallelRanges(
      b_transposed.rows, cycles * static_cast<double>(a.rows), [&](Range columns) {
        constexpr int64_t kStrip = 16;  // Of B, which stays in the cache for all the rows of A.
        for (int64_t column = columns.begin; column < columns.end; column += kStrip) {
          for (int64_t row = 0; row < a.rows; ++row) {
            dots(
                {b_transposed.floats() + column * b_transposed.row_stride, b_transposed.row_stride},
                std::min(kStrip, columns.end - column), a.floats() + row * a.row_stride, a.columns,
                gemm.c + row * gemm.c_stride + column);
          }
        }
        ApplyEpilogue(gemm, {0, a.rows}, columns);
      });
}

void MultiplyByDots(const Context& context, const Gemm& gemm, const Matrix& b_transposed) {
  const int64_t depth = gemm.a.columns;
  const int64_t columns = b_transposed.rows;
  const int64_t tasks = std::max(gemm.a.rows * (columns == 1 ? 1 : 0), columns);
  const double cycles = 0.25 * static_cast<double>(gemm.a.rows * depth * columns);
  const Team team = context.TeamFor(cycles);
  const bool splits = tasks < team.ThreadsFor(cycles) && !context.deterministic();
  const int64_t parts = splits ? DepthParts(depth, tasks) : 1;
  if (parts <= tasks) return MultiplyWholeDots(context, gemm, b_transposed);
  const PartialSums sums(context, gemm, columns, parts);
  context.Run(team.Spread(parts, cycles / static_cast<double>(parts)),
              [&](const Context& context, int64_t part) {
                const Range some = DepthPart(depth, parts, part);
                Gemm partial = sums.GemmOf(part);
                partial.a = gemm.a.Block({0, gemm.a.rows}, some);
                MultiplyWholeDots(context, partial, b_transposed.Block({0, columns}, some));
              });
  sums.AddUp(context);
}

}  // namespace

void MultiplyAll(const Context& context, std::span<const Gemm> gemms) {
  SmallVector<GemmSizes, 3> sizes;
  for (const Gemm& gemm : gemms) sizes.push_back(SizesOf(context, gemm));
  const Team team = context.TeamFor(WorthOf(sizes));
  if (team.threads() == 1 && context.forecast() == nullptr) {
    for (const Gemm& gemm : gemms)
      MultiplyBlock(gemm, {0, gemm.a.rows}, {0, gemm.b->panels()}, IsUniform(context, gemm));
    return;
  }
  const GemmPlan plan = PlanGemms(team, sizes);

  std::map<size_t, PartialSums> partial;
  for (size_t i = 0; i < gemms.size(); ++i) {
    if (const int64_t parts = plan.grids[i].depth_parts; parts > 1)
      partial.try_emplace(i, context, gemms[i], sizes[i].columns, parts);
  }
  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    const auto precedes = [&](const Grid& each) { return each.first_task + each.tasks() <= task; };
    const size_t i = std::ranges::partition_point(plan.grids, precedes) - plan.grids.begin();
    const Grid& grid = plan.grids[i];
    const Grid::Block block = grid.BlockOf(sizes[i], task - grid.first_task);
    MultiplyBlock(grid.depth_parts > 1 ? partial.at(i).GemmOf(block.depth_part) : gemms[i],
                  block.rows, block.panels, block.depth, IsUniform(context, gemms[i]));
  });
  for (const auto& [i, sums] : partial) sums.AddUp(context);
}

void MultiplyGated(const Context& context, const Gemm& gate, const Gemm& gated) {
  if (gate.b->columns != gated.b->columns || gate.b->panel_width != gated.b->panel_width) {
    Multiply(context, gate);
    return Multiply(context, gated);
  }
  // To the planner they are one product of twice the depth.
  GemmSizes sizes = SizesOf(context, gated);
  sizes.depth *= 2;
  sizes.far_bytes *= 2;
  sizes.epilogue_cycles += gate.epilogue->CyclesPerElement();
  sizes.may_split_depth = false;
  const GemmPlan plan = PlanGemms(context.TeamFor(WorthOf({&sizes, 1})), {&sizes, 1});
  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    const Grid::Block block = plan.grids[0].BlockOf(sizes, task);
    for (const Gemm* each : {&gate, &gated})
      MultiplyBlock(*each, block.rows, block.panels, IsUniform(context, *each));
  });
}

bool NeedsPlanning(const Context& context, std::span<const Gemm> gemms) {
  if (context.forecast() != nullptr) return true;
  SmallVector<GemmSizes, 3> sizes;
  for (const Gemm& gemm : gemms) sizes.push_back(SizesOf(context, gemm));
  const double worth = WorthOf(sizes);
  return context.TeamFor(worth).ThreadsFor(worth) > 1;
}

bool IsTiny(const Matrix& a, const Matrix& b) {
  return a.HasFloatRows() && b.HasFloatRows() && a.rows * b.rows <= kMostTinyTerms &&
         b.columns <= ActiveKernels().lanes;
}

void MultiplyTiny(const Context& context, const Gemm& first, const Matrix& b, int64_t count) {
  const Matrix& a = first.a;
  context.ParallelRanges(count, static_cast<double>(a.rows * (30 + 4 * b.rows)), [&](Range some) {
    const auto combine = ActiveKernels().reduce.combine;
    const float* rows[kMostTinyTerms];
    for (int64_t i = some.begin; i < some.end; ++i) {
      for (int64_t k = 0; k < b.rows; ++k) rows[k] = b.floats() + (i * b.rows + k) * b.columns;
      for (int64_t row = i * a.rows; row < (i + 1) * a.rows; ++row) {
        combine({rows, b.rows, a.floats() + row * b.rows}, b.columns,
                first.c + row * first.c_stride);
      }
    }
    ApplyEpilogue(first, {some.begin * a.rows, some.end * a.rows}, {0, b.columns});
  });
}

void MultiplyUnpacked(const Context& context, Gemm gemm, const Matrix& b) {
  if (gemm.RowsAs<MatrixRows>() && gemm.a.HasFloatRows() && b.Transposed().HasFloatRows() &&
      (gemm.a.rows <= kFewRows || (b.columns == 1 && gemm.c_stride == 1))) {
    return MultiplyByDots(context, gemm, b.Transposed());
  }
  // Whole vectors of columns can be read in place; the others must be padded.
  const bool pack_all = !b.HasFloatRows() || gemm.a.rows > kRowsWorthPacking;
  const int64_t in_place = pack_all ? 0 : b.columns - b.columns % ActiveKernels().lanes;
  const Scratch memory(PackedFloats(b.rows, b.columns - in_place), context.workspace());
  const PackedMatrix parts[] = {
      InPlace(b.Block({0, b.rows}, {0, in_place})),
      PackInto(context, b.Block({0, b.rows}, {in_place, b.columns}), memory.data())};
  Gemm gemms[] = {gemm, gemm};
  gemms[0].b = &parts[0];
  gemms[1].b = &parts[1];
  gemms[1].c += in_place;
  gemms[1].first_column += in_place;
  MultiplyAll(context, gemms);
}

}  // namespace zentf::compute
