#include "engine/compute/products/left_block.h"

#include <algorithm>

namespace zentf::compute {
namespace {

// Whether the tile can read A where it lies.
bool LiesInRows(const Gemm& gemm) {
  const auto* pixels = gemm.RowsAs<PixelRows>();
  return pixels != nullptr ? pixels->image->prologue == nullptr : gemm.a.HasFloatRows();
}

// Calls visit(offset) for the patch of each row.
template <typename Visit>
void ForEachPatch(const PatchRows& all, Range rows, Visit visit) {
  all.patches->ForEach({all.first + rows.begin, all.first + rows.end}, visit);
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
  if (const auto* pixels = gemm.RowsAs<PixelRows>()) {
    return pixels->image->Read({pixels->first + rows.begin, pixels->first + rows.end}, depth, to,
                               stride);
  }
  const auto* all = gemm.RowsAs<PatchRows>();
  if (all == nullptr) return CopyPadded(gemm.a.Block(rows, depth), to, stride);
  ForEachPatch(*all, rows, [&](int64_t offset) {
    float* next = to;
    ForEachRun(*all->patches, depth, [&](Range run) {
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
      copy_stride_((pairs && !gemm.IsPaired()) || !LiesInRows(gemm)
                       ? (CeilDiv(most_depth, 16) | 1) * 16
                       : 0),
      copy_(rows.size() * copy_stride_) {
  const auto* all = gemm.RowsAs<PatchRows>();
  if (all == nullptr || copy_stride_ > 0) return;
  ForEachPatch(*all, rows, [&](int64_t offset) { offsets_.push_back(offset); });
}

std::span<const microkernels::Segment> LeftBlock::Select(Range depth) {
  segments_.resize(0);
  if (copy_stride_ > 0) {
    microkernels::Source floats = {copy_.data(), copy_stride_};
    if (pairs_ && gemm_.RowsAs<MatrixRows>() && LiesInRows(gemm_)) {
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
  } else if (const auto* pixels = gemm_.RowsAs<PixelRows>()) {
    pixels->image->ForEachPart(pixels->first + rows_.begin, depth,
                               [&](microkernels::Source part, Range channels) {
                                 segments_.push_back({part.data, channels.size(), part.stride});
                               });
  } else if (const auto* all = gemm_.RowsAs<PatchRows>()) {
    const int64_t per_word = all->paired ? 2 : 1;
    ForEachRun(*all->patches, {depth.begin / per_word, depth.end / per_word}, [&](Range run) {
      segments_.push_back({gemm_.a.floats() + run.begin, run.size(), 0});
    });
  } else {
    segments_.push_back({gemm_.a.Block(rows_, depth).floats(), depth.size(), gemm_.a.row_stride});
  }
  return segments_;
}

}  // namespace zentf::compute
