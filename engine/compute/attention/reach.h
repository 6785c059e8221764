// Which keys an attention has to read. A key is left out only with a proof that it changes nothing:
// whatever its score, its mask puts it so far below another key that its weight is exactly 0.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/compute/elementwise/formula.h"

namespace zentf::compute {

// From the first that matters to the last: among the past keys, and among the present ones. Both
// count from the first past key.
using LiveKeys = std::array<Range, 2>;

// Attention's two formulas. Input 0 of each has the shape of the scores, [heads..., T, S].
struct Masking {
  const Formula& scores;
  std::span<const View> score_inputs;
  const Formula& weights;
  std::span<const View> weight_inputs;
  int64_t past_keys = 0;
};

class Reach {
 public:
  // `score_bound` is asked only if there is something to gain. No raw score may exceed it in
  // magnitude, and it must be infinite unless all the values are finite.
  Reach(const Context& context, const Masking& masking, FunctionRef<float()> score_bound);

  const LiveKeys& OfAll() const { return all_; }

  // For some rows of the scores, which belong to one head.
  LiveKeys Of(Range rows) const;

 private:
  LiveKeys all_;
  Dims row_shape_;
  Dims strides_;                 // From a row of the scores to one of the masks.
  std::vector<LiveKeys> masks_;  // Empty if every key counts.
};

}  // namespace zentf::compute
