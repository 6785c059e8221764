#include "tensorflow_plugin/compute/matmul.h"

#include <algorithm>
#include <limits>

#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::kFewRows;

// What a task pays beyond its arithmetic, in cycles. A float of A comes from L3 or another core
// while the tile waits; most of B's are prefetched.
constexpr double kCyclesPerLeftFloat = 0.4;
constexpr double kCyclesPerRightFloat = 0.2;
constexpr double kCyclesPerTask = 400;

// With few rows, next to no data crosses between the threads' caches, so a second pays sooner.
constexpr double kFewRowsEagerness = 3;

// Packing costs about as much as multiplying this many rows.
constexpr int64_t kRowsWorthPacking = 16;

// Up to 6 x 6 matrices, summing the rows of B beats packing them.
constexpr int64_t kMostTinyTerms = 36;

// How one product is cut into tasks.
struct Grid {
  int64_t row_parts = 1;
  int64_t panel_parts = 1;
  int64_t first_task = 0;

  int64_t tasks() const { return row_parts * panel_parts; }
};

int64_t TileRows(const PackedMatrix& b) {
  return ActiveKernels().gemm.tile_rows[b.panel_width / ActiveKernels().lanes];
}

// Finer grids balance better, and read the operands more often. This tries a few and estimates.
Grid ChooseGrid(const Gemm& gemm, int64_t threads) {
  const PackedMatrix& b = *gemm.b;
  const int64_t tiles = CeilDiv(gemm.a.rows, TileRows(b));
  // Long runs of panels let the streaming kernel read from several places at once.
  if (gemm.a.rows <= kFewRows)
    return {1,
            std::min(b.panels(), threads * std::clamp<int64_t>(b.panels() / (8 * threads), 1, 4))};
  Grid best;
  double best_cycles = std::numeric_limits<double>::infinity();
  for (const int64_t rounds : {1, 2, 4, 8, 16}) {
    const int64_t tasks = rounds * threads;
    for (int64_t parts = 1; parts <= std::min(tasks, b.panels()); parts += CeilDiv(parts, 4)) {
      const Grid grid = {std::min(tiles, tasks / parts), parts};
      const int64_t rows = std::min(gemm.a.rows, CeilDiv(tiles, grid.row_parts) * TileRows(b));
      const int64_t columns = std::min(b.columns, CeilDiv(b.panels(), parts) * b.panel_width);
      const int64_t right_floats = columns * CeilDiv(rows, std::max<int64_t>(BlockRows(b), 96));
      const double task =
          ProductCycles(rows, b.depth, columns) + kCyclesPerTask +
          static_cast<double>(b.depth) * (kCyclesPerLeftFloat * static_cast<double>(rows) +
                                          kCyclesPerRightFloat * static_cast<double>(right_floats));
      // Threads never run at quite the same speed, so the last one idles for part of a task.
      const double cycles = task * (static_cast<double>(CeilDiv(grid.tasks(), threads)) + 0.1);
      if (cycles < best_cycles) std::tie(best, best_cycles) = std::pair(grid, cycles);
    }
  }
  return best;
}

// A product of few rows is never cut between them.
bool IsUniform(const Context& context, const Gemm& gemm) {
  return context.deterministic() && gemm.a.rows > kFewRows;
}

void RunTask(const Context& context, const Gemm& gemm, const Grid& grid, int64_t task) {
  // Consecutive tasks run on one thread, which should keep to its own part of the larger operand.
  const bool by_rows = gemm.a.rows >= gemm.b->columns;
  const int64_t row_part = by_rows ? task / grid.panel_parts : task % grid.row_parts;
  const int64_t panel_part = by_rows ? task % grid.panel_parts : task / grid.row_parts;
  const int64_t tile_rows = TileRows(*gemm.b);
  const Range tiles = EvenShare(CeilDiv(gemm.a.rows, tile_rows), grid.row_parts, row_part);
  MultiplyBlock(gemm, {tiles.begin * tile_rows, std::min(gemm.a.rows, tiles.end * tile_rows)},
                EvenShare(gemm.b->panels(), grid.panel_parts, panel_part),
                IsUniform(context, gemm));
}

void ApplyEpilogue(const Gemm& gemm, Range rows, Range columns) {
  gemm.epilogue->Apply(gemm.first_row + rows.begin, gemm.first_column + columns.begin,
                       {gemm.c + rows.begin * gemm.c_stride + columns.begin, gemm.c_stride,
                        rows.size(), columns.size()});
}

// Each output is the dot product of two contiguous vectors, so nothing is packed or padded.
void MultiplyByDots(const Context& context, const Gemm& gemm, const Matrix& b_transposed) {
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

}  // namespace

double ProductCycles(int64_t rows, int64_t depth, int64_t columns) {
  // Two FMAs a cycle. With few rows, loading B from L2 is the limit.
  const int lanes = ActiveKernels().lanes;
  return static_cast<double>(std::max<int64_t>(rows, kFewRows)) * static_cast<double>(depth + 2) *
         static_cast<double>(RoundUp(columns, lanes)) / (2 * lanes);
}

void MultiplyAll(const Context& context, std::span<const Gemm> gemms) {
  double cycles = 0;
  for (const Gemm& gemm : gemms) {
    cycles += ProductCycles(gemm.a.rows, gemm.b->depth, gemm.b->columns);
    cycles +=
        gemm.epilogue->CyclesPerElement() * static_cast<double>(gemm.a.rows * gemm.b->columns);
  }
  int threads = context.ThreadsFor(cycles);
  if (threads == 1 && !gemms.empty() && gemms[0].a.rows <= kFewRows)
    threads = std::min(2, context.ThreadsFor(kFewRowsEagerness * cycles));
  if (threads == 1) {
    for (const Gemm& gemm : gemms) {
      MultiplyBlock(gemm, {0, gemm.a.rows}, {0, gemm.b->panels()}, IsUniform(context, gemm));
    }
    return;
  }
  SmallVector<Grid> grids;
  int64_t tasks = 0;
  for (const Gemm& gemm : gemms) {
    const bool empty = gemm.a.rows == 0 || gemm.b->columns == 0;
    grids.push_back(empty ? Grid{0, 0} : ChooseGrid(gemm, threads));
    grids.back().first_task = tasks;
    tasks += grids.back().tasks();
  }
  context.ParallelFor(threads, tasks, [&](const Context& context, int64_t task) {
    const Grid* grid = std::partition_point(grids.begin(), grids.end(), [&](const Grid& each) {
      return each.first_task + each.tasks() <= task;
    });
    RunTask(context, gemms[grid - grids.begin()], *grid, task - grid->first_task);
  });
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
  if (gemm.patches == nullptr && gemm.a.HasFloatRows() && b.Transposed().HasFloatRows() &&
      (gemm.a.rows <= kFewRows || (b.columns == 1 && gemm.c_stride == 1))) {
    return MultiplyByDots(context, gemm, b.Transposed());
  }
  // Whole vectors of columns can be read in place; the others must be padded.
  const bool pack_all = !b.HasFloatRows() || gemm.a.rows > kRowsWorthPacking;
  const int64_t in_place = pack_all ? 0 : b.columns - b.columns % ActiveKernels().lanes;
  const Scratch memory(PackedFloats(b.rows, b.columns - in_place), context.pool());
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
