#include "engine/compute/products/integer_gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>

#include "engine/base/cpu.h"
#include "engine/compute/products/left_block.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Excess;
using microkernels::kFewRows;
using microkernels::kIntegerTileRows;
using microkernels::kNibbleGroupDepth;

// 255 * 128 times this fits 32 bits.
constexpr int64_t kMostGroupDepth = 1 << 16;

// Below this, the factor that brings a row's largest value to 127 could overflow.
constexpr float kLeastMagnitude = 1e-30F;
constexpr float kTinyScale = 1e-37F;  // Marks such a row, whose codes are zeros.

// Trained weights stay below 300^2. Those that fill the bytes' range evenly reach 400^2, so hardly
// a row fits beside them, and preparing its runs would only cost 3%.
constexpr int32_t kMostRunSquareNorm = 1 << 17;

// Results are completed in strips of this many columns, while they are in the cache.
constexpr int64_t kCompletedColumns = 64;

int64_t WeightGroupDepth(const PackedMatrix& b) {
  return b.layout.group_rows * ValuesPerWord(b.format);
}

// Lists what four whole numbers have beyond their codes, in words of which no pair can saturate.
// Each half of a word needs at most two. Gives what the numbers' sum has beyond that of the codes.
//
// A transformer has a few features that are huge in every row, and whose runs would never fit. With
// `lists_outliers`, such a number leaves its word too, but for the 1 of 255 that two codes lack.
int ListRemainders(const float* values, int32_t at, int32_t& word, bool lists_outliers,
                   Excess*& list) {
  auto codes = std::bit_cast<std::array<int8_t, 4>>(word);
  std::array<int, 4> rest = {};
  int sum = 0;
  for (int lane = 0; lane < 4; ++lane) {
    if (!(std::abs(values[lane]) <= UINT8_MAX)) continue;
    const auto value = static_cast<int>(values[lane]);
    sum += value - codes[lane];
    if (lists_outliers && std::abs(value) >= INT8_MAX) codes[lane] = value == UINT8_MAX ? 1 : 0;
    rest[lane] = value - codes[lane];
  }
  word = std::bit_cast<int32_t>(codes);
  for (const int first : {0, 1}) {
    while (rest[first] != 0 || rest[first + 2] != 0) {
      std::array<int8_t, 4> part = {};
      for (const int lane : {first, first + 2}) {
        part[lane] = static_cast<int8_t>(std::clamp(rest[lane], INT8_MIN, INT8_MAX));
        rest[lane] -= part[lane];
      }
      *list++ = {at, std::bit_cast<int32_t>(part)};
    }
  }
  return sum;
}

// Of normally distributed values, one word in 15 has any at a depth of 256, and one in 55 at 3,072.
int32_t SaturatingCodes(int32_t word) {
  const auto codes = std::bit_cast<std::array<int8_t, 4>>(word);
  const bool low = std::abs(codes[0] + codes[1]) > 128, high = std::abs(codes[2] + codes[3]) > 128;
  return static_cast<int32_t>(word & ((low ? 0xff00 : 0) | (high ? 0xff000000 : 0)));
}

}  // namespace

bool CanMultiplyIntegers(const PackedMatrix& b) {
  return IsInteger(b.format) && b.depth > 0 && WeightGroupDepth(b) % kNibbleGroupDepth == 0 &&
         WeightGroupDepth(b) <= kMostGroupDepth;
}

IntegerRows::Layout IntegerRows::LayoutFor(const Matrix& a, const PackedMatrix& b,
                                           RowValues values) {
  const bool nibbles = b.format == WeightFormat::kInt4;
  const auto& scheme = nibbles ? ActiveKernels().integers.nibbles : ActiveKernels().integers.bytes;
  // A row that has a scale of its own fills the bytes' range, so its runs would not fit.
  const bool summarised = scheme.adds_pairs && values == RowValues::kWhole &&
                          b.layout.run_square_norm > 0 &&
                          b.layout.run_square_norm < kMostRunSquareNorm;
  const int64_t summary =
      summarised ? microkernels::kRunStarts + b.layout.word_rows / microkernels::kRunWords : 0;
  // An odd number of cache lines keeps the rows out of each other's cache sets.
  const int64_t words = (CeilDiv(b.layout.word_rows * scheme.parts + summary, 16) | 1) * 16;
  return {a.data,
          &scheme,
          b.layout.word_rows * ValuesPerWord(b.format),
          nibbles ? kNibbleGroupDepth : WeightGroupDepth(b),
          words,
          b.rotated,
          summarised,
          values};
}

IntegerRows::IntegerRows(const Context& context, const Matrix& a, const PackedMatrix& b,
                         RowValues values)
    : layout_(LayoutFor(a, b, values)),
      rows_(a.rows),
      memory_(context.Allocate(a.rows * (layout_.words + 1 + groups() + 2 * excess_stride()) * 4)),
      words_(static_cast<int32_t*>(memory_.get())),
      scales_(static_cast<float*>(memory_.get()) + a.rows * layout_.words),
      sums_(scales_ + a.rows),
      excess_(reinterpret_cast<Excess*>(sums_ + a.rows * groups())) {
  const microkernels::Kernels& kernels = ActiveKernels();
  const int64_t depth = layout_.depth;
  context.ParallelRanges(a.rows, static_cast<double>(depth), [&](Range rows) {
    const bool copies = !a.HasFloatRows() || a.columns != depth || layout_.rotated;
    const Scratch copy(copies ? depth : 0);
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const Matrix given = a.Block({i, i + 1}, {0, a.columns});
      if (copies) {
        CopyPadded(given, copy.data(), depth);
        std::fill(copy.data() + a.columns, copy.data() + depth, 0.0F);
        if (layout_.rotated) kernels.integers.hadamard(copy.data(), depth);
      }
      const float* const row = copies ? copy.data() : given.floats();
      const float magnitude =
          values != RowValues::kAny ? 127 : kernels.reduce.magnitude(row, depth);
      const bool usable = std::isfinite(magnitude) && magnitude >= kLeastMagnitude;
      scales_[i] = magnitude > 0 && magnitude < kLeastMagnitude ? kTinyScale : magnitude / 127;
      layout_.scheme->narrow(
          row, depth,
          {usable ? 127 / magnitude : 0, values != RowValues::kCast, layout_.group_depth},
          words_ + i * layout_.words, sums_ + i, rows_);
      if (excess_stride() > 0) SetExcessAside(row, i);
      if (layout_.summarised)
        kernels.integers.summarise_runs(words_ + i * layout_.words, depth / 4);
    }
  });
  for (int64_t i = 0; i < a.rows; ++i) {
    if (!std::isfinite(scales_[i]) || scales_[i] == kTinyScale) odd_rows_.push_back(i);
  }
}

int64_t IntegerRows::excess_stride() const {
  const int for_each_word =
      (layout_.scheme->adds_pairs ? 1 : 0) + (layout_.values == RowValues::kWhole ? 4 : 0);
  return for_each_word > 0 ? for_each_word * layout_.words + 1 : 0;
}

void IntegerRows::SetExcessAside(const float* values, int64_t row) const {
  int32_t* const words = words_ + row * layout_.words;
  Excess* list = excess_ + row * excess_stride();
  const bool are_whole = layout_.values == RowValues::kWhole,
             adds_pairs = layout_.scheme->adds_pairs;
  const ScratchOf<int32_t> places(layout_.depth / 4);
  for (const int32_t at : std::span(places.data(), ActiveKernels().integers.find_large_words(
                                                       words, layout_.depth / 4, places.data()))) {
    if (are_whole) {
      const int64_t first = int64_t{4} * at;
      sums_[first / layout_.group_depth * rows_ + row] += static_cast<float>(
          ListRemainders(values + first, at, words[at], layout_.summarised, list));
    }
    if (const int32_t aside = adds_pairs ? SaturatingCodes(words[at]) : 0) {
      words[at] ^= aside;
      *list++ = {at, aside};
    }
  }
  *list = {INT32_MAX, 0};
}

bool IntegerRows::Suit(const Matrix& a, const PackedMatrix& b, RowValues values) const {
  return layout_ == LayoutFor(a, b, values);
}

int64_t IntegerRows::BlockRows() const {
  const int64_t fitting = GetCpu().l2_bytes / 2 / (layout_.words * 4);
  // Fewer would not repay unpacking each panel.
  return std::clamp(fitting, 8 * kIntegerTileRows, kMostBlockRows);
}

void IntegerRows::MultiplyBlock(const Gemm& gemm, Range rows, Range panels) const {
  const PackedMatrix& b = *gemm.b;
  const bool streams = rows.size() <= kFewRows;
  const int64_t blocks = CeilDiv(rows.size(), BlockRows());
  const int64_t height =
      streams ? rows.size() : RoundUp(CeilDiv(rows.size(), blocks), kIntegerTileRows);
  const int64_t at_once = streams ? panels.size() : CeilDiv(kCompletedColumns, b.panel_width);
  const int parts = layout_.scheme->parts;
  const Scratch spare(streams || parts == 1 ? 0 : b.panel_stride * parts);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    const int64_t count = std::min(height, rows.end - row);
    for (int64_t panel = panels.begin; panel < panels.end; panel += at_once) {
      const Range strip = {panel, std::min(panels.end, panel + at_once)};
      const Range columns = b.ColumnsOf(strip);
      const microkernels::Target tile = {gemm.c + row * gemm.c_stride + columns.begin,
                                         gemm.c_stride, count, columns.size()};
      const int64_t first_row = gemm.first_row + row;
      const int64_t first_column = gemm.first_column + columns.begin;
      layout_.scheme->multiply(
          {.rows = count,
           .a = words_ + row * layout_.words,
           .a_stride = layout_.words,
           .a_scales = scales_ + row,
           .a_sums = sums_ + row,
           .a_sums_stride = rows_,
           .excess = excess_stride() > 0 ? excess_ + row * excess_stride() : nullptr,
           .excess_stride = excess_stride(),
           .has_run_summaries = layout_.summarised,
           .groups = groups(),
           .b = b.From(panel),
           .panels = strip.size(),
           .spare = spare.data(),
           .c = tile.data,
           .c_stride = tile.stride,
           .columns = tile.columns,
           .finish = gemm.epilogue->FinishAt(first_row, first_column)});
      if (gemm.epilogue->NeedsCompleting()) gemm.epilogue->Complete(first_row, first_column, tile);
    }
  }
}

}  // namespace zentf::compute
