#include "engine/compute/products/left_block.h"

#include <algorithm>

namespace zentf::compute {
namespace {

// Whether the tile can read A where it lies.
bool LiesInRows(const Gemm& gemm) {
  return gemm.image != nullptr ? gemm.image->prologue == nullptr : gemm.a.HasFloatRows();
}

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

// Calls visit(run) for the pieces of a patch that lie in `depth`.
template <typename Visit>
void ForEachRun(const Patches& patches, Range depth, Visit visit) {
  int64_t start = 0;
  for (const Range run : patches.runs) {
    const int64_t begin = std::max(start, depth.begin);
    const int64_t end = std::min(start + run.size(), depth.end);
    if (begin < end) visit(Range{run.begin + begin - start, run.begin + end - start});
    start += run.size();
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
    ForEachRun(*gemm.patches, depth, [&](Range run) {
      next = std::copy_n(gemm.a.floats() + offset + run.begin, run.size(), next);
    });
    to += stride;
  });
}

LeftBlock::LeftBlock(const Gemm& gemm, Range rows, int64_t most_depth, bool pairs)
    : gemm_(gemm),
      rows_(rows),
      pairs_(pairs),
      // An odd number of cache lines keeps the rows of a copy out of each other's cache sets.
      copy_stride_((pairs && !gemm.paired) || !LiesInRows(gemm) ? (CeilDiv(most_depth, 16) | 1) * 16
                                                                : 0),
      copy_(rows.size() * copy_stride_) {
  if (gemm.patches == nullptr || copy_stride_ > 0) return;
  ForEachPatch(gemm, rows, [&](int64_t offset) { offsets_.push_back(offset); });
}

std::span<const microkernels::Segment> LeftBlock::Select(Range depth) {
  segments_.resize(0);
  if (copy_stride_ > 0) {
    microkernels::Source floats = {copy_.data(), copy_stride_};
    if (pairs_ && gemm_.image == nullptr && gemm_.patches == nullptr && LiesInRows(gemm_)) {
      floats = {gemm_.a.Block(rows_, depth).floats(), gemm_.a.row_stride};
    } else {
      CopyLeft(gemm_, rows_, depth, copy_.data(), copy_stride_);
    }
    for (int64_t row = 0; pairs_ && row < rows_.size(); ++row) {
      microkernels::ActiveKernels().gemm.round_to_pairs(
          floats.data + row * floats.stride, depth.size(), copy_.data() + row * copy_stride_);
    }
    segments_.push_back(
        {copy_.data(), pairs_ ? CeilDiv(depth.size(), 2) : depth.size(), copy_stride_});
  } else if (gemm_.image != nullptr) {
    gemm_.image->ForEachPart(gemm_.first_patch + rows_.begin, depth,
                             [&](microkernels::Source part, Range channels) {
                               segments_.push_back({part.data, channels.size(), part.stride});
                             });
  } else if (gemm_.patches != nullptr) {
    const int64_t per_word = gemm_.paired ? 2 : 1;
    ForEachRun(*gemm_.patches, {depth.begin / per_word, depth.end / per_word}, [&](Range run) {
      segments_.push_back({gemm_.a.floats() + run.begin, run.size(), 0});
    });
  } else {
    segments_.push_back({gemm_.a.Block(rows_, depth).floats(), depth.size(), gemm_.a.row_stride});
  }
  return segments_;
}

}  // namespace zentf::compute
