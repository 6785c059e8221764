// Which keys an attention has to read. A key is left out only with a proof that it changes nothing:
// whatever its score, its mask puts it so far below another key that its weight is exactly 0.
#pragma once

#include <span>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/compute/attention/masks.h"

namespace zentf::compute {

class Reach {
 public:
  // `score_bound` is asked only if there is something to gain. No raw score may exceed it in
  // magnitude, and it must be infinite unless all the values are finite. If `queries` is not empty,
  // it has those of each example that attend, and no others may be asked about.
  Reach(const Context& context, const Masking& masking, std::span<const Range> queries,
        FunctionRef<float()> score_bound);

  // Looks at the masks whatever that costs, for an attention that lacks some of its keys.
  Reach(const Context& context, const Masking& masking, std::span<const Range> queries,
        ScoreBounds bounds);

  const LiveKeys& OfAll() const { return all_; }

  // For some rows of the scores, which belong to one head.
  LiveKeys Of(Range rows) const;

 private:
  explicit Reach(const Masking& masking);
  void LookAt(const Context& context, const Masks& masks, std::span<const Range> queries,
              ScoreBounds bounds);

  LiveKeys all_;
  Dims row_shape_;
  Dims strides_;                 // From a row of the scores to one of the masks.
  std::vector<LiveKeys> masks_;  // Empty if every key counts.
};

}  // namespace zentf::compute
