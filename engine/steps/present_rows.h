// The rows that an attention's operands have, if some are left out; see schema/padding.h.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/compute/attention/attention.h"
#include "engine/schema/attention.h"
#include "engine/steps/kept_rows.h"
#include "engine/steps/operator.h"

namespace zentf::steps {

// A bound on a score is raised by this factor, which covers the rounding of so many terms.
inline constexpr float kScoreRounding = 1.0625F;
inline constexpr int64_t kDeepestBounded = 1 << 20;

class PresentRows {
 public:
  // Packed operands that have all their rows become ordinary ones.
  PresentRows(const schema::Attention& schema, Inputs operands, Inputs inputs);

  const KeptRows* queries() const { return queries_ ? &*queries_ : nullptr; }
  const KeptRows* keys() const { return keys_ ? &*keys_ : nullptr; }
  bool lacks_keys() const { return !key_runs_.empty(); }
  std::span<const Range> attending() const {
    return queries_ ? queries_->runs : std::span<const Range>();
  }

  // The keys that each query reaches. Throws Unproven unless the missing ones have no weight.
  compute::Reach ProveReach(const Context& context, const compute::Masking& masking,
                            Tensors operands, const compute::Matrix& queries) const;

 private:
  bool HasEveryKeyOf(const compute::Reach& reach, const Dims& scores) const;

  std::optional<KeptRows> queries_;
  std::optional<KeptRows> keys_;
  std::vector<Range> key_runs_;  // For each example, or one for all. None if no key is missing.
  float key_bound_ = 0;
};

}  // namespace zentf::steps
