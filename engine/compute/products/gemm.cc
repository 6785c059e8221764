// Cache blocking. A block of A stays in L2 while panel after panel of B meets it.
#include "engine/compute/products/gemm.h"

#include <algorithm>
#include <utility>

#include "engine/base/cpu.h"
#include "engine/compute/integers/symmetric_gemm.h"
#include "engine/compute/products/integer_gemm.h"
#include "engine/compute/products/left_block.h"
#include "engine/compute/weights/scheme.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::kFewRows;
using microkernels::Target;

constexpr int64_t kTileMultiple = 24;  // Of every tile's height.

// The interpreter runs on strips at least this wide, for loops that are worth entering.
constexpr int64_t kCompleteColumns = 64;

// If all of the process's weights fit in half of a common L3, they stay there between calls.
constexpr size_t kMostCachedWeights = 16 << 20;

// Up to so many times L1, a recurrent cell finds a good part of its weights there; see PanelCalls.
constexpr int64_t kMostTiledL1s = 4;

// For so few rows, storing widened weights to L2 costs a twentieth more than further passes over C.
constexpr int64_t kMostRowsWidenedInL1 = 96;

// A panel streams from L2, beside its successor. On Zen 3 that is 3% faster than panels short
// enough to stay in L1, which pass over C twice as often.
int64_t MostDepth(int64_t panel_width) {
  return std::min<int64_t>(768, GetCpu().l2_bytes / 6 / (panel_width * 4));
}

int64_t DepthBlock(const PackedMatrix& b, bool in_l1 = false) {
  // Rows of an unpacked matrix are far apart, and the hardware follows only so many at once.
  if (b.row_stride > 256) return 32;
  const int64_t most =
      in_l1 ? GetCpu().l1_bytes * 2 / 3 / (b.panel_width * 4) : MostDepth(b.panel_width);
  if (b.depth <= most) return std::max<int64_t>(b.depth, 1);
  return RoundUp(CeilDiv(b.depth, CeilDiv(b.depth, most)), 16);  // Whole words and cache lines.
}

Target TileOf(const Gemm& gemm, Range rows, Range columns) {
  return {gemm.c + rows.begin * gemm.c_stride + columns.begin, gemm.c_stride, rows.size(),
          columns.size()};
}

// Whether few rows should stream B instead: it is compressed, or too large to stay near L1.
bool Streams(const PackedMatrix& b) {
  if (b.format != WeightFormat::kFloat) return true;
  const microkernels::Kernels& kernels = ActiveKernels();
  return b.bytes() > kMostTiledL1s * GetCpu().l1_bytes && b.row_stride == b.panel_width &&
         b.panel_width == int64_t{kernels.gemm.panel_vectors} * kernels.lanes;
}

// With a part of the depth it serves for one panel only, since the next does not follow.
microkernels::Panels PanelsFrom(const PackedMatrix& b, int64_t panel, Range depth) {
  microkernels::Panels from = b.From(panel);
  from.cached = LiveWeightBytes() <= kMostCachedWeights;
  if (depth.size() == b.depth) return from;
  const int64_t first = depth.begin / ValuesPerWord(b.format);
  const int64_t end = depth.end == b.depth ? from.word_rows : depth.end / ValuesPerWord(b.format);
  from.words += first * b.row_stride;
  if (from.scales != nullptr) from.scales += first / from.group_rows * b.floats_for_group();
  from.word_rows = end - first;
  from.group_rows = std::min(from.group_rows, from.word_rows);
  return from;
}

void StreamWeights(const Gemm& gemm, Range rows, Range panels, Range depth) {
  const PackedMatrix& b = *gemm.b;
  const microkernels::WeightKernels& kernels = ActiveKernels().weights[static_cast<int>(b.format)];
  const microkernels::Panels from = PanelsFrom(b, panels.begin, depth);
  const int64_t padded_depth = from.word_rows * ValuesPerWord(b.format);
  const int64_t groups = rows.size() * (from.word_rows / from.group_rows);
  const int64_t width = panels.size() * b.panel_width;
  const Scratch a(rows.size() * padded_depth + ActiveKernels().lanes);
  const Scratch a_sums(groups);
  const Scratch raw(rows.size() * width);
  for (int64_t row = 0; row < rows.size(); ++row) {
    float* copy = a.data() + row * padded_depth;
    CopyLeft(gemm, {rows.begin + row, rows.begin + row + 1}, depth, copy, padded_depth);
    std::fill(copy + depth.size(), copy + padded_depth, 0.0F);
  }
  kernels.prepare(a.data(), groups, from.group_rows, a_sums.data());
  kernels.stream(from, panels.size(), a.data(), a_sums.data(), static_cast<int>(rows.size()),
                 raw.data(), width);
  const Range columns = b.ColumnsOf(panels);
  gemm.epilogue->Apply(gemm.first_row + rows.begin, gemm.first_column + columns.begin,
                       {raw.data(), width}, TileOf(gemm, rows, columns));
}

// What the tile prefetches while it works on each panel: consecutive pieces, and after them `last`.
struct Lookahead {
  const float* next = nullptr;
  int64_t stride = 0;
  const float* last = nullptr;
  int64_t bytes = 0;
};

// With small weights the activations are the ones that come from afar: the next rows of the wider
// of A and C.
Lookahead NextRows(const Gemm& gemm, Range rows, Range panels) {
  const PackedMatrix& b = *gemm.b;
  const bool of_a = b.depth > b.columns && gemm.RowsAs<MatrixRows>();
  const int64_t stride = of_a ? gemm.a.row_stride : gemm.c_stride;
  if (rows.end >= gemm.a.rows || stride != (of_a ? b.depth : b.columns) ||
      b.ColumnsOf(panels).size() != b.columns) {
    return {};
  }
  const int64_t share = rows.size() * stride / panels.size();
  const float* next = (of_a ? gemm.a.floats() : gemm.c) + rows.end * stride;
  return {next, share, next + (panels.size() - 1) * share, share * 4};
}

Lookahead NextPanels(const Gemm& gemm, Range panels, Range words) {
  const PackedMatrix& b = *gemm.b;
  if (b.row_stride != b.panel_width) return {};
  const auto at = [&](int64_t panel, int64_t word) {
    return b.layout.words + panel * b.panel_stride + word * b.row_stride;
  };
  const float* last = at(panels.begin, words.end);
  if (words.end * ValuesPerWord(b.format) >= b.depth) {
    // A guess: the next task has the next panels, or the same ones for other rows.
    const float* guess = at(panels.end * b.panel_width < b.columns ? panels.end : panels.begin, 0);
    last = gemm.upcoming != nullptr ? static_cast<const float*>(gemm.upcoming) : guess;
  }
  return {at(panels.begin + 1, words.begin), b.panel_stride, last,
          words.size() * b.panel_width * 4};
}

void MultiplyRows(const Gemm& gemm, Range rows, Range panels, Range all_depth, int64_t depth_block,
                  bool uniform) {
  const microkernels::Kernels& kernels = ActiveKernels();
  const PackedMatrix& b = *gemm.b;
  const int64_t per_word = ValuesPerWord(b.format);
  const Arithmetic arithmetic = ChooseFloatArithmetic(gemm.round_a, b);
  const bool pairs = arithmetic == Arithmetic::kPairs, widens = arithmetic == Arithmetic::kWidened;
  const Scratch widened(widens ? RoundUp(depth_block, per_word) * b.panel_width : 0);
  LeftBlock left(gemm, rows, depth_block, pairs);
  const bool small = gemm.upcoming == nullptr && IsSmall(b);
  const bool completes = gemm.epilogue->NeedsCompleting();
  const int64_t first_row = gemm.first_row + rows.begin;

  for (int64_t k = all_depth.begin; k == 0 || k < all_depth.end; k += depth_block) {
    const Range depth = {k, std::min(all_depth.end, k + depth_block)};
    const Range words = {k / per_word, CeilDiv(depth.end, per_word)};
    const bool last = depth.end == all_depth.end;
    const std::span segments = left.Select(depth);
    const Epilogue& epilogue = last ? *gemm.epilogue : Epilogue::Nothing();
    Lookahead ahead = small ? NextRows(gemm, rows, panels) : NextPanels(gemm, panels, words);
    int64_t completed = b.ColumnsOf(panels).begin;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns = b.ColumnsOf({panel, panel + 1});
      const float* right = b.layout.words + panel * b.panel_stride + words.begin * b.row_stride;
      if (widens) {
        kernels.weights[static_cast<int>(b.format)].widen(b.From(panel), words.begin, words.end,
                                                          widened.data());
        right = widened.data();
      }
      // Built in one piece: copying a part would wait for the stores of the panel before.
      (pairs ? kernels.gemm.multiply_pairs : kernels.gemm.multiply)({
          .rows = rows.size(),
          .columns = columns.size(),
          .row_offsets = left.row_offsets(),
          .segments = segments.data(),
          .segment_count = std::ssize(segments),
          .b = right,
          .b_stride = b.row_stride,
          .c = TileOf(gemm, rows, columns).data,
          .c_stride = gemm.c_stride,
          .accumulate = k > all_depth.begin,
          .uniform = uniform,
          .finish = epilogue.FinishAt(first_row, gemm.first_column + columns.begin),
          .upcoming = panel + 1 < panels.end ? ahead.next : ahead.last,
          .upcoming_bytes = ahead.bytes,
      });
      ahead.next += ahead.stride;
      if (last && completes &&
          (panel + 1 == panels.end || columns.end - completed >= kCompleteColumns)) {
        gemm.epilogue->Complete(first_row, gemm.first_column + completed,
                                TileOf(gemm, rows, {completed, columns.end}));
        completed = columns.end;
      }
    }
  }
}

}  // namespace

bool IsSmall(const PackedMatrix& b) {
  return b.bytes() <= GetCpu().l2_bytes / 4 &&
         (b.format == WeightFormat::kFloat || IsSymmetric(b.format));
}

bool WritesOnce(int64_t depth) {
  return depth <= MostDepth(int64_t{ActiveKernels().gemm.widest_tile} * ActiveKernels().lanes);
}

int64_t BlockRows(const PackedMatrix& b) {
  if (IsSymmetric(b.format)) return SymmetricBlockRows(b);
  // Short blocks keep A in L1 and write C almost in order.
  if (IsSmall(b)) return 2 * kTileMultiple;
  const int64_t fitting = GetCpu().l2_bytes / 2 / (DepthBlock(b) * 4);
  return std::clamp(fitting / kTileMultiple * kTileMultiple, kTileMultiple, kMostBlockRows);
}

void MultiplyBlock(const Gemm& gemm, Range rows, Range panels, bool uniform) {
  MultiplyBlock(gemm, rows, panels, {0, gemm.b->depth}, uniform);
}

void MultiplyBlock(const Gemm& gemm, Range rows, Range panels, Range depth, bool uniform) {
  if (rows.size() == 0 || panels.size() == 0) return;
  if (const auto* quantised = gemm.RowsAs<QuantisedRows>())
    return quantised->integers->MultiplyBlock(gemm, rows, panels);
  if (IsSymmetric(gemm.b->format)) return MultiplySymmetric(gemm, rows, panels);
  if (rows.size() <= kFewRows && !uniform && !gemm.IsPaired() && Streams(*gemm.b)) {
    const int64_t at_once = depth.size() == gemm.b->depth ? panels.size() : 1;
    for (int64_t panel = panels.begin; panel < panels.end; panel += at_once)
      StreamWeights(gemm, rows, {panel, panel + at_once}, depth);
    return;
  }
  const bool in_l1 = IsInteger(gemm.b->format) && rows.size() <= kMostRowsWidenedInL1 && !uniform;
  const int64_t depth_block = DepthBlock(*gemm.b, in_l1);
  if (rows.size() <= 2 * kTileMultiple)
    return MultiplyRows(gemm, rows, panels, depth, depth_block, uniform);
  const int64_t blocks = CeilDiv(rows.size(), BlockRows(*gemm.b));
  const int64_t height = RoundUp(CeilDiv(rows.size(), blocks), kTileMultiple);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    MultiplyRows(gemm, {row, std::min(rows.end, row + height)}, panels, depth, depth_block,
                 uniform);
  }
}

bool PanelCalls::Suit(const Gemm& gemm) {
  const PackedMatrix& b = *gemm.b;
  return gemm.a.rows <= kFewRows && gemm.a.HasFloatRows() && gemm.RowsAs<MatrixRows>() &&
         !Streams(b) && DepthBlock(b) == b.depth;
}

PanelCalls::PanelCalls(const Gemm& gemm)
    : gemm_(gemm), segment_{gemm.a.floats(), gemm.b->depth, gemm.a.row_stride} {
  const PackedMatrix& b = *gemm.b;
  for (int64_t panel = 0; panel < b.panels(); ++panel) {
    const Range columns = b.ColumnsOf({panel, panel + 1});
    calls_.push_back({
        .rows = gemm.a.rows,
        .columns = columns.size(),
        .segments = &segment_,
        .segment_count = 1,
        .b = b.From(panel).words,
        .b_stride = b.row_stride,
        .c = gemm.c + columns.begin,
        .c_stride = gemm.c_stride,
        .finish = gemm.epilogue->FinishAt(gemm.first_row, gemm.first_column + columns.begin),
    });
  }
}

void PanelCalls::Run() {
  const auto multiply = ActiveKernels().gemm.multiply;
  if (std::exchange(backwards_, !backwards_)) {
    std::for_each(calls_.rbegin(), calls_.rend(), multiply);
  } else {
    std::for_each(calls_.begin(), calls_.end(), multiply);
  }
  if (!gemm_.epilogue->NeedsCompleting()) return;
  gemm_.epilogue->Complete(gemm_.first_row, gemm_.first_column,
                           TileOf(gemm_, {0, gemm_.a.rows}, {0, gemm_.b->columns}));
}

}  // namespace zentf::compute
