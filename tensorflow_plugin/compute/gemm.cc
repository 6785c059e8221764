// Cache blocking. A block of A stays in L2 while panel after panel of B meets it. A is read where
// it lies whenever its rows are floats, since packing it would cost as much as it saves.
#include "tensorflow_plugin/compute/gemm.h"

#include <algorithm>
#include <cstring>

#include "tensorflow_plugin/base/cpu.h"
#include "tensorflow_plugin/base/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::kFewRows;
using microkernels::PanelProduct;
using microkernels::Segment;
using microkernels::Target;

constexpr int64_t kMostBlockRows = 288;
constexpr int64_t kTileMultiple = 24;  // Of every tile's height.

// The interpreter runs on strips at least this wide, for loops that are worth entering.
constexpr int64_t kCompleteColumns = 64;

int64_t DepthBlock(const PackedMatrix& b) {
  // Rows of an unpacked matrix are far apart, and the hardware follows only so many at once.
  if (b.row_stride > 256) return 32;
  // A panel two vectors wide can stay in L1. Wider ones stream from L2, beside their successor.
  const Cpu& cpu = GetCpu();
  const bool in_l1 = ActiveKernels().gemm.panel_vectors <= 2;
  const int64_t most = (in_l1 ? cpu.l1_bytes * 3 / 4 : cpu.l2_bytes / 6) / (b.panel_width * 4);
  if (b.depth <= most) return std::max<int64_t>(b.depth, 1);
  return RoundUp(CeilDiv(b.depth, CeilDiv(b.depth, most)), 16);  // Whole words and cache lines.
}

// Rows of A over a range of the depth, as the tile wants them.
class LeftBlock {
 public:
  LeftBlock(const Gemm& gemm, Range rows) : gemm_(gemm), rows_(rows) {
    if (gemm.patches == nullptr) return;
    const Patches& patches = *gemm.patches;
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t patch = gemm.first_patch + row;
      const int64_t line_end =
          std::min(rows.end, row + patches.shape.back() - patch % patches.shape.back());
      int64_t offset = OffsetOf(patch, patches.shape, patches.strides);
      for (; row < line_end; ++row, offset += patches.strides.back()) offsets_.push_back(offset);
    }
  }

  bool InPlace() const { return gemm_.patches != nullptr || gemm_.a.HasFloatRows(); }

  void Point(Range depth, PanelProduct& product) {
    SelectSegments(depth);
    product.a = gemm_.a.floats() + (offsets_.empty() ? rows_.begin * gemm_.a.row_stride : 0);
    product.a_stride = gemm_.a.row_stride;
    product.row_offsets = offsets_.empty() ? nullptr : offsets_.data();
    product.segments = segments_.data();
    product.segment_count = std::ssize(segments_);
  }

  // `stride` leaves room for whole vectors.
  void Copy(Range depth, float* to, int64_t stride) {
    if (gemm_.patches == nullptr) return CopyPadded(gemm_.a.Block(rows_, depth), to, stride);
    SelectSegments(depth);
    for (const int64_t offset : offsets_) {
      float* next = to;
      for (const Segment segment : segments_) {
        next = std::copy_n(gemm_.a.floats() + offset + segment.offset, segment.depth, next);
      }
      to += stride;
    }
  }

 private:
  void SelectSegments(Range depth) {
    segments_.resize(0);
    if (gemm_.patches == nullptr) return segments_.push_back({depth.begin, depth.size()});
    int64_t start = 0;
    for (const Segment segment : gemm_.patches->segments) {
      const int64_t begin = std::max(start, depth.begin);
      const int64_t end = std::min(start + segment.depth, depth.end);
      if (begin < end) segments_.push_back({segment.offset + begin - start, end - begin});
      start += segment.depth;
    }
  }

  const Gemm& gemm_;
  Range rows_;
  SmallVector<int64_t, kMostBlockRows> offsets_;
  SmallVector<Segment, 16> segments_;
};

const Epilogue& EpilogueOf(const Gemm& gemm) {
  static const Epilogue nothing;
  return gemm.epilogue != nullptr ? *gemm.epilogue : nothing;
}

Target TileOf(const Gemm& gemm, Range rows, Range columns) {
  return {gemm.c + rows.begin * gemm.c_stride + columns.begin, gemm.c_stride, rows.size(),
          columns.size()};
}

// Whether few rows should stream B instead: it is compressed, or too large to be in this core's L2.
bool Streams(const PackedMatrix& b) {
  if (b.format != WeightFormat::kFloat) return true;
  const microkernels::Kernels& kernels = ActiveKernels();
  return b.bytes() > GetCpu().l2_bytes / 2 && b.row_stride == b.panel_width &&
         b.panel_width == int64_t{kernels.gemm.panel_vectors} * kernels.lanes;
}

void StreamWeights(const Gemm& gemm, Range rows, Range panels) {
  const PackedMatrix& b = *gemm.b;
  const microkernels::WeightKernels& kernels = ActiveKernels().weights[static_cast<int>(b.format)];
  const int64_t padded_depth = b.layout.word_rows * ValuesPerWord(b.format);
  const int64_t groups = rows.size() * (b.layout.word_rows / b.layout.group_rows);
  const int64_t width = panels.size() * b.panel_width;
  const Scratch a(rows.size() * padded_depth + ActiveKernels().lanes);
  const Scratch a_sums(groups);
  const Scratch raw(rows.size() * width);
  for (int64_t row = 0; row < rows.size(); ++row) {
    float* copy = a.data() + row * padded_depth;
    LeftBlock(gemm, {rows.begin + row, rows.begin + row + 1}).Copy({0, b.depth}, copy, 0);
    std::fill(copy + b.depth, copy + padded_depth, 0.0F);
  }
  kernels.prepare(a.data(), groups, b.layout.group_rows, a_sums.data());
  kernels.stream(b.From(panels.begin), panels.size(), a.data(), a_sums.data(),
                 static_cast<int>(rows.size()), raw.data(), width);
  const Range columns = b.ColumnsOf(panels);
  EpilogueOf(gemm).Apply(gemm.first_row + rows.begin, gemm.first_column + columns.begin,
                         {raw.data(), width}, TileOf(gemm, rows, columns));
}

void MultiplyRows(const Gemm& gemm, Range rows, Range panels, int64_t depth_block) {
  const microkernels::Kernels& kernels = ActiveKernels();
  const PackedMatrix& b = *gemm.b;
  const Epilogue& epilogue = EpilogueOf(gemm);
  const int64_t per_word = ValuesPerWord(b.format);
  const bool pairs =
      gemm.round_a && b.format == WeightFormat::kBFloat16 && kernels.gemm.multiply_pairs != nullptr;
  const bool widens = b.format != WeightFormat::kFloat && !pairs;
  LeftBlock left(gemm, rows);
  const bool copies = pairs || !left.InPlace();
  // The extra line keeps the rows of the copy out of each other's cache sets.
  const int64_t copy_stride = RoundUp(depth_block, 16) + 16;
  const Scratch a_copy(copies ? rows.size() * copy_stride : 0);
  const Scratch widened(widens ? RoundUp(depth_block, per_word) * b.panel_width : 0);

  PanelProduct product{
      .rows = rows.size(), .b_stride = b.row_stride, .c_stride = gemm.c_stride, .finish = {}};
  for (int64_t k = 0; k == 0 || k < b.depth; k += depth_block) {
    const Range depth = {k, std::min(b.depth, k + depth_block)};
    const Range words = {k / per_word, CeilDiv(depth.end, per_word)};
    const bool last = depth.end == b.depth;
    const Segment whole_copy = {0, pairs ? words.size() : depth.size()};
    if (copies) {
      left.Copy(depth, a_copy.data(), copy_stride);
      for (int64_t row = 0; pairs && row < rows.size(); ++row) {
        float* values = a_copy.data() + row * copy_stride;
        kernels.gemm.round_to_pairs(values, depth.size(), values);
      }
      product.a = a_copy.data();
      product.a_stride = copy_stride;
      product.segments = &whole_copy;
      product.segment_count = 1;
    } else {
      left.Point(depth, product);
    }
    product.accumulate = k > 0;

    int64_t completed = b.ColumnsOf(panels).begin;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns = b.ColumnsOf({panel, panel + 1});
      const bool wraps = panel + 1 == panels.end;
      product.b = b.layout.words + panel * b.panel_stride + words.begin * b.row_stride;
      if (wraps && !last) {
        product.upcoming =
            b.layout.words + panels.begin * b.panel_stride + words.end * b.row_stride;
      } else if (wraps && gemm.upcoming != nullptr) {
        product.upcoming = gemm.upcoming;
      } else {
        const int64_t next = panel + 1 < b.panels() ? panel + 1 : panels.begin;
        product.upcoming =
            b.layout.words + next * b.panel_stride + (wraps ? 0 : words.begin * b.row_stride);
      }
      product.upcoming_bytes = b.row_stride == b.panel_width ? words.size() * b.panel_width * 4 : 0;
      if (widens) {
        kernels.weights[static_cast<int>(b.format)].widen(b.From(panel), words.begin, words.end,
                                                          widened.data());
        product.b = widened.data();
      }
      product.columns = columns.size();
      product.c = TileOf(gemm, rows, columns).data;
      if (last)
        product.finish =
            epilogue.FinishAt(gemm.first_row + rows.begin, gemm.first_column + columns.begin);
      (pairs ? kernels.gemm.multiply_pairs : kernels.gemm.multiply)(product);
      if (last && (wraps || columns.end - completed >= kCompleteColumns)) {
        epilogue.Complete(gemm.first_row + rows.begin, gemm.first_column + completed,
                          TileOf(gemm, rows, {completed, columns.end}));
        completed = columns.end;
      }
    }
  }
}

}  // namespace

int64_t BlockRows(const PackedMatrix& b) {
  const int64_t l2_bytes = GetCpu().l2_bytes;
  // A small B stays in L2 anyway. Short blocks then keep A in L1 and write C almost in order.
  if (b.bytes() <= l2_bytes / 8 && b.format == WeightFormat::kFloat) return 2 * kTileMultiple;
  const int64_t fitting = l2_bytes / 2 / (DepthBlock(b) * 4);
  return std::clamp(fitting / kTileMultiple * kTileMultiple, kTileMultiple, kMostBlockRows);
}

void MultiplyBlock(const Gemm& gemm, Range rows, Range panels) {
  if (rows.size() == 0 || panels.size() == 0) return;
  if (rows.size() <= kFewRows && Streams(*gemm.b)) return StreamWeights(gemm, rows, panels);
  const int64_t depth_block = DepthBlock(*gemm.b);
  if (rows.size() <= 2 * kTileMultiple) return MultiplyRows(gemm, rows, panels, depth_block);
  const int64_t blocks = CeilDiv(rows.size(), BlockRows(*gemm.b));
  const int64_t height = RoundUp(CeilDiv(rows.size(), blocks), kTileMultiple);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    MultiplyRows(gemm, {row, std::min(rows.end, row + height)}, panels, depth_block);
  }
}

}  // namespace zentf::compute
