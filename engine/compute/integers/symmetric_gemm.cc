#include "engine/compute/integers/symmetric_gemm.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/compute/products/left_block.h"
#include "engine/compute/weights/symmetric.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::kSymmetricTileRows;

// Results are completed in strips of this many columns, while they are in the cache.
constexpr int64_t kColumnsInStrip = 64;

bool HasShorts(const PackedMatrix& b) { return b.format == WeightFormat::kSymmetric16; }

// A block of A, as the tile reads it.
class IntegerBlock {
 public:
  IntegerBlock(const Gemm& gemm, Range rows)
      : gemm_(gemm),
        b_(*gemm.b),
        rows_(rows),
        coded_(gemm.RowsAs<CodedRows>()),
        // An odd number of cache lines keeps the rows of a copy out of each other's cache sets.
        stride_((CeilDiv(b_.layout.word_rows * 4 + microkernels::kCodeSlack, kCacheLine) | 1) *
                kCacheLine),
        copy_(coded_ == nullptr || coded_->to_widen != nullptr ? rows.size() * stride_ : 0),
        offsets_(rows.size()),
        scales_(rows.size() * sums()),
        zero_points_(rows.size()) {
    if (coded_ == nullptr) {
      Quantise();
    } else if (coded_->to_widen != nullptr) {
      Widen();
    } else {
      FindPatches();
    }
    product_.rows = rows.size();
    product_.row_offsets = offsets_.data();
    product_.segments = segments_.data();
    product_.segment_count = std::ssize(segments_);
    product_.b_stride = b_.row_stride;
    if (b_.may_saturate && !ListLargeWords()) WidenPatches();
  }

  // Whether it has shorts for a B of bytes.
  bool needs_wide_panels() const { return widened_.has_value(); }

  // All that concerns A is filled in. `corrections` is that of column 0.
  microkernels::SymmetricProduct& product() { return product_; }

  // Counted from the block's first. Their sums are 0.
  std::span<const int64_t> odd_rows() const { return odd_rows_; }

 private:
  // Into which each row is cut, each with its own scale.
  int64_t sums() const {
    return coded_ == nullptr ? CeilDiv(b_.layout.word_rows, b_.layout.group_rows) : 1;
  }

  microkernels::CodeTarget UseCopy() {
    for (int64_t row = 0; row < rows_.size(); ++row) offsets_.data()[row] = row * stride_;
    product_.a = copy_.data();
    return {copy_.data(), stride_, rows_.size(), b_.depth};
  }

  // Zero points of 0, as after a ReLU, need no correction.
  void UseZeroPoints() {
    const int32_t* zero_points = zero_points_.data();
    if (std::all_of(zero_points, zero_points + rows_.size(), std::logical_not())) return;
    product_.zero_points = zero_points;
    product_.corrections = Corrections(b_);
  }

  void Quantise() {
    const microkernels::CodeTarget copy = UseCopy();
    if (gemm_.RowsAs<MatrixRows>() && gemm_.a.HasFloatRows()) {
      QuantiseRows({gemm_.a.Block(rows_, {0, b_.depth}).floats(), gemm_.a.row_stride},
                   {0, rows_.size()}, copy);
    } else {
      const int64_t stride = RoundUp(b_.depth, ActiveKernels().lanes);
      const int64_t at_once = CeilDiv(4096, stride);  // They stay in L1.
      const Scratch floats(at_once * stride);
      for (int64_t row = 0; row < rows_.size(); row += at_once) {
        const Range some = {row, std::min(rows_.size(), row + at_once)};
        CopyLeft(gemm_, {rows_.begin + some.begin, rows_.begin + some.end}, {0, b_.depth},
                 floats.data(), stride);
        QuantiseRows({floats.data(), stride}, some, copy);
      }
    }
    for (int64_t word = 0; word < b_.layout.word_rows; word += b_.layout.group_rows)
      segments_.push_back({word * 4, std::min(b_.layout.group_rows, b_.layout.word_rows - word)});
    product_.row_scales = scales_.data();
    product_.row_scales_stride = rows_.size();
    if (!HasShorts(b_)) UseZeroPoints();
    FindOddRows();
  }

  void QuantiseRows(const microkernels::Source& floats, Range some,
                    const microkernels::CodeTarget& copy) const {
    const microkernels::CodeKernels& kernels = ActiveKernels().codes;
    uint8_t* const to = copy.data + some.begin * stride_;
    float* scales = scales_.data() + some.begin;
    if (!HasShorts(b_)) {
      return kernels.rows_to_bytes(floats, {to, stride_, some.size(), b_.depth}, scales,
                                   zero_points_.data() + some.begin);
    }
    const int64_t depth = 2 * b_.layout.group_rows;
    for (int64_t k = 0; k < b_.depth; k += depth, scales += rows_.size()) {
      kernels.rows_to_shorts({floats.data + k, floats.stride}, Balance(b_) + k,
                             {to + 2 * k, stride_, some.size(), std::min(depth, b_.depth - k)},
                             scales);
    }
  }

  void FindOddRows() {
    for (int64_t row = 0; row < rows_.size(); ++row) {
      bool is_odd = false;
      for (int64_t sum = 0; sum < sums(); ++sum) {
        float& scale = scales_.data()[sum * rows_.size() + row];
        if (!std::isnan(scale)) continue;
        scale = 0;
        is_odd = true;
      }
      if (is_odd) odd_rows_.push_back(row);
    }
  }

  void Widen() {
    coded_->to_widen->Widen(rows_.begin, UseCopy());
    segments_.push_back({0, b_.layout.word_rows});
  }

  void FindPatches() {
    int64_t* next = offsets_.data();
    coded_->patches->ForEach(rows_, [&](int64_t offset) { *next++ = offset; });
    for (const Range run : coded_->patches->runs)
      segments_.push_back({run.begin, CeilDiv(run.size(), 4)});
    product_.a = coded_->data;
    if (coded_->image_levels == nullptr) {
      if (!HasShorts(b_)) product_.corrections = Corrections(b_);
      return;
    }
    const int64_t pixels = coded_->image_pixels;
    for (int64_t row = rows_.begin, end = 0; row < rows_.end; row = end) {
      const microkernels::OwnLevels& levels = coded_->image_levels[row / pixels];
      end = std::min(rows_.end, row + pixels - row % pixels);
      std::fill_n(scales_.data() + row - rows_.begin, end - row, levels.scale);
      std::fill_n(zero_points_.data() + row - rows_.begin, end - row, levels.zero_point);
    }
    product_.row_scales = scales_.data();
    UseZeroPoints();
  }

  // False if correcting them would cost more than multiplying shorts, which takes a sixth longer.
  bool ListLargeWords() {
    constexpr int64_t kWordsForEachLarge = 32;
    const int64_t most = rows_.size() * b_.layout.word_rows / kWordsForEachLarge;
    large_words_.emplace(most + 1);
    const int64_t count =
        ActiveKernels().symmetric.find_large_words(product_, most, large_words_->data());
    if (count > most) return false;
    product_.large_words = large_words_->data();
    product_.large_word_count = count;
    return true;
  }

  // Each row becomes one segment. Its zero point stays in the corrections.
  void WidenPatches() {
    const int64_t stride = 2 * stride_ + kCacheLine;
    uint8_t* const copy = widened_.emplace(rows_.size() * stride).data();
    for (int64_t row = 0; row < rows_.size(); ++row) {
      uint8_t* to = copy + row * stride;
      for (const auto [offset, words] : segments_) {
        ActiveKernels().codes.widen({product_.a + offsets_.data()[row] + offset}, 0,
                                    {to, 0, 1, 4 * words});
        to += 8 * words;
      }
      offsets_.data()[row] = row * stride;
    }
    segments_[0] = {0, 2 * b_.layout.word_rows};
    product_.segment_count = 1;
    product_.a = copy;
  }

  const Gemm& gemm_;
  const PackedMatrix& b_;
  const Range rows_;
  const CodedRows* const coded_;  // Null if the rows are floats.
  const int64_t stride_;
  const ScratchOf<uint8_t> copy_;
  const ScratchOf<int64_t> offsets_;
  const Scratch scales_;
  const ScratchOf<int32_t> zero_points_;
  std::optional<ScratchOf<microkernels::LargeWord>> large_words_;
  std::optional<ScratchOf<uint8_t>> widened_;
  SmallVector<microkernels::WordSegment, 16> segments_;
  SmallVector<int64_t> odd_rows_;
  microkernels::SymmetricProduct product_;
};

// The finished results of a block's odd rows. They are computed before the block overwrites its
// residual, and put in their places after it.
class OddResults {
 public:
  OddResults(const Gemm& gemm, int64_t first_row, std::span<const int64_t> rows, Range columns)
      : gemm_(gemm),
        first_row_(first_row),
        rows_(rows),
        columns_(columns),
        results_(std::ssize(rows) * columns.size()) {
    const int64_t count = std::ssize(rows), depth = gemm.b->depth, width = columns.size();
    const int64_t stride = RoundUp(depth, ActiveKernels().lanes);
    const Scratch a(count * stride);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = first_row + rows[i];
      CopyLeft(gemm, {row, row + 1}, {0, depth}, a.data() + i * stride, stride);
    }
    // With uniform sums, so that a row's bits do not depend on how many others are odd.
    const Scratch memory(PackedFloats(depth, kColumnsInStrip));
    for (int64_t column = 0; column < width; column += kColumnsInStrip) {
      const Range strip = {columns.begin + column,
                           std::min(columns.end, columns.begin + column + kColumnsInStrip)};
      const PackedMatrix b =
          PackInto(Context(), gemm.original.Block({0, depth}, strip), memory.data());
      MultiplyBlock({.a = {a.data(), count, depth, stride},
                     .b = &b,
                     .c = results_.data() + column,
                     .c_stride = width},
                    {0, count}, {0, b.panels()}, true);
    }
    for (int64_t i = 0; i < count; ++i) {
      gemm.epilogue->Apply(gemm.first_row + first_row + rows[i], gemm.first_column + columns.begin,
                           {results_.data() + i * width, width, 1, width});
    }
  }

  void Write() const {
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      std::copy_n(results_.data() + i * columns_.size(), columns_.size(),
                  gemm_.c + (first_row_ + rows_[i]) * gemm_.c_stride + columns_.begin);
    }
  }

 private:
  const Gemm& gemm_;
  const int64_t first_row_;
  const std::span<const int64_t> rows_;
  const Range columns_;
  const Scratch results_;
};

void MultiplyStrips(const Gemm& gemm, IntegerBlock& block, Range rows, Range panels,
                    const AffineOutput& output) {
  const PackedMatrix& b = *gemm.b;
  const microkernels::SymmetricKernels& kernels = ActiveKernels().symmetric;
  const bool widens = block.needs_wide_panels();
  const Scratch wide_panel(widens ? 2 * b.panel_stride : 0);
  const auto multiply = HasShorts(b) || widens ? kernels.multiply_shorts : kernels.multiply_bytes;
  // No copy: its wide loads would wait for the stores that have just filled it in.
  microkernels::SymmetricProduct& product = block.product();
  const int32_t* const corrections = product.corrections;
  product.upcoming_bytes = IsSmall(b) ? 0 : b.panel_stride * 4;
  const int64_t at_once = CeilDiv(kColumnsInStrip, b.panel_width);
  for (int64_t first = panels.begin; first < panels.end; first += at_once) {
    const Range strip = {first, std::min(panels.end, first + at_once)};
    const Range columns = b.ColumnsOf(strip);
    const auto run = [&](const microkernels::Destination& to) {
      for (int64_t panel = strip.begin; panel < strip.end; ++panel) {
        const Range own = b.ColumnsOf({panel, panel + 1});
        product.columns = own.size();
        product.b = b.layout.words + panel * b.panel_stride;
        if (widens) {
          kernels.widen_panel(product.b, b.layout.word_rows, b.panel_width, wide_panel.data());
          product.b = wide_panel.data();
        }
        product.corrections = corrections != nullptr ? corrections + own.begin : nullptr;
        // A guess: after the last panel come the next rows, which start at the first again.
        const bool goes_on = panel + 1 < (rows.end < gemm.a.rows ? panels.end : b.panels());
        product.upcoming = b.layout.words + (goes_on ? panel + 1 : panels.begin) * b.panel_stride;
        multiply(product, to, own.begin - columns.begin);
      }
    };
    float* const c =
        gemm.c != nullptr ? gemm.c + rows.begin * gemm.c_stride + columns.begin : nullptr;
    output.Write(gemm.first_row + rows.begin, gemm.first_column + columns.begin,
                 {c, gemm.c_stride, rows.size(), columns.size()}, run);
  }
}

}  // namespace

void MultiplySymmetric(const Gemm& gemm, Range rows, Range panels) {
  const PackedMatrix& b = *gemm.b;
  const Range columns = b.ColumnsOf(panels);
  const AffineOutput output(*gemm.epilogue, gemm.coded,
                            {gemm.first_column + columns.begin, gemm.first_column + columns.end},
                            SymmetricScales(b) + columns.begin);
  const int64_t blocks = CeilDiv(rows.size(), SymmetricBlockRows(b));
  const int64_t height = RoundUp(CeilDiv(rows.size(), blocks), kSymmetricTileRows);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    const Range some = {row, std::min(rows.end, row + height)};
    IntegerBlock block(gemm, some);
    std::optional<OddResults> odd;
    if (!block.odd_rows().empty()) odd.emplace(gemm, row, block.odd_rows(), columns);
    if (std::ssize(block.odd_rows()) < some.size())
      MultiplyStrips(gemm, block, some, panels, output);
    if (odd) odd->Write();
  }
}

int64_t SymmetricBlockRows(const PackedMatrix& b) {
  constexpr int64_t kLeast = 8 * kSymmetricTileRows;
  // With small weights, short blocks keep A in L1 and write C almost in order.
  const int64_t row_bytes = b.layout.word_rows * 4;
  const int64_t fitting = IsSmall(b) ? GetCpu().l1_bytes / 2 / (row_bytes + b.columns)
                                     : GetCpu().l2_bytes / 2 / row_bytes;
  return std::clamp(fitting, kLeast, kMostBlockRows);
}

double QuantisingCycles(WeightFormat format, int64_t count) {
  constexpr double kCyclesForLevels = 16;
  const double each_vector = format == WeightFormat::kSymmetric16 ? 4 : 2.5;
  return kCyclesForLevels + each_vector * static_cast<double>(count) / ActiveKernels().lanes;
}

}  // namespace zentf::compute
