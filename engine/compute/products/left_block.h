// The left operand of a product, as the tile reads it.
#pragma once

#include "engine/compute/products/gemm.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {

inline constexpr int64_t kMostBlockRows = 288;

// Copies a block of A. `stride` must leave room for whole vectors.
void CopyLeft(const Gemm& gemm, Range rows, Range depth, float* to, int64_t stride);

// Some rows of A, one range of the depth at a time. They are read where they lie whenever they
// exist as rows of floats, since packing them would cost as much as it saves.
class LeftBlock {
 public:
  // With `pairs`, the values are rounded to bfloat16.
  LeftBlock(const Gemm& gemm, Range rows, int64_t most_depth, bool pairs);

  // These describe A to the tile. The segments last until the next call.
  std::span<const microkernels::Segment> Select(Range depth);
  const int64_t* row_offsets() const { return offsets_.empty() ? nullptr : offsets_.data(); }

 private:
  const Gemm& gemm_;
  const Range rows_;
  const bool pairs_;
  const int64_t copy_stride_;  // 0 if there is no copy.
  const Scratch copy_;
  SmallVector<int64_t, kMostBlockRows> offsets_;
  SmallVector<microkernels::Segment, 16> segments_;
};

}  // namespace zentf::compute
