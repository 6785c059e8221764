#include "tensorflow_plugin/compute/left_block.h"

#include <algorithm>

namespace zentf::compute {
namespace {

using microkernels::Segment;

// Calls visit(offset) for the patch of each row.
template <typename Visit>
void ForEachPatch(const Gemm& gemm, Range rows, Visit visit) {
  const Patches& patches = *gemm.patches;
  const int64_t width = patches.shape.back();
  const int64_t end = gemm.first_patch + rows.end;
  for (int64_t patch = gemm.first_patch + rows.begin; patch < end;) {
    const int64_t line_end = std::min(end, patch + width - patch % width);
    int64_t offset = OffsetOf(patch, patches.shape, patches.strides);
    for (; patch < line_end; ++patch, offset += patches.strides.back()) visit(offset);
  }
}

// Calls visit(segment) for the pieces of a patch that lie in `depth`.
template <typename Visit>
void ForEachSegment(const Patches& patches, Range depth, Visit visit) {
  int64_t start = 0;
  for (const Segment segment : patches.segments) {
    const int64_t begin = std::max(start, depth.begin);
    const int64_t end = std::min(start + segment.depth, depth.end);
    if (begin < end) visit(Segment{segment.offset + begin - start, end - begin});
    start += segment.depth;
  }
}

}  // namespace

void CopyLeft(const Gemm& gemm, Range rows, Range depth, float* to, int64_t stride) {
  if (gemm.image != nullptr) {
    return gemm.image->Read({gemm.first_patch + rows.begin, gemm.first_patch + rows.end}, depth, to,
                            stride);
  }
  if (gemm.patches == nullptr) return CopyPadded(gemm.a.Block(rows, depth), to, stride);
  ForEachPatch(gemm, rows, [&](int64_t offset) {
    float* next = to;
    ForEachSegment(*gemm.patches, depth, [&](Segment segment) {
      next = std::copy_n(gemm.a.floats() + offset + segment.offset, segment.depth, next);
    });
    to += stride;
  });
}

LeftBlock::LeftBlock(const Gemm& gemm, Range rows, int64_t most_depth, bool pairs)
    : gemm_(gemm),
      rows_(rows),
      pairs_(pairs),
      // An odd number of cache lines keeps the rows of a copy out of each other's cache sets.
      copy_stride_(pairs || gemm.image != nullptr || !gemm.a.HasFloatRows()
                       ? (CeilDiv(most_depth, 16) | 1) * 16
                       : 0),
      copy_(rows.size() * copy_stride_) {
  if (gemm.patches == nullptr || copy_stride_ > 0) return;
  ForEachPatch(gemm, rows, [&](int64_t offset) { offsets_.push_back(offset); });
}

void LeftBlock::Select(Range depth, microkernels::PanelProduct& product) {
  segments_.resize(0);
  if (copy_stride_ > 0) {
    CopyLeft(gemm_, rows_, depth, copy_.data(), copy_stride_);
    for (int64_t row = 0; pairs_ && row < rows_.size(); ++row) {
      float* values = copy_.data() + row * copy_stride_;
      microkernels::ActiveKernels().gemm.round_to_pairs(values, depth.size(), values);
    }
    product.a = copy_.data();
    product.a_stride = copy_stride_;
    segments_.push_back({0, pairs_ ? CeilDiv(depth.size(), 2) : depth.size()});
  } else if (gemm_.patches != nullptr) {
    product.a = gemm_.a.floats();
    product.row_offsets = offsets_.data();
    ForEachSegment(*gemm_.patches, depth, [&](Segment segment) { segments_.push_back(segment); });
  } else {
    product.a = gemm_.a.floats() + rows_.begin * gemm_.a.row_stride;
    product.a_stride = gemm_.a.row_stride;
    segments_.push_back({depth.begin, depth.size()});
  }
  product.segments = segments_.data();
  product.segment_count = std::ssize(segments_);
}

}  // namespace zentf::compute
