#include "engine/steps/present_rows.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/compute/reductions/reduce.h"
#include "engine/schema/operands.h"

namespace zentf::steps {
namespace {

// None if every row is there. The operands then get their examples and positions back.
std::optional<KeptRows> RowsOfPacked(const Tensor& kept, Inputs packed) {
  KeptRows rows(kept);
  for (Tensor& operand : packed) {
    const Dims shape = rows.Unpacked(operand.shape);
    if (rows.is_all()) operand = std::move(operand).Reshaped(shape);
  }
  return rows.is_all() ? std::nullopt : std::optional(std::move(rows));
}

}  // namespace

PresentRows::PresentRows(const schema::Attention& schema, Inputs operands, Inputs inputs) {
  if (schema.packs_queries) queries_ = RowsOfPacked(schema::Take(inputs, 1)[0], operands.first(1));
  if (schema.keys == schema::Attention::Keys::kAll) return;
  if (schema.keys == schema::Attention::Keys::kPacked) {
    keys_ = RowsOfPacked(inputs[0], operands.subspan(1));
    if (keys_) key_runs_ = keys_->runs;
  } else if (const int64_t count = IntegerOf(inputs[0], "The number of keys");
             operands[1].rank() > 1 && count < operands[1].shape[1]) {
    key_runs_ = {{0, count}};
  }
  if (!lacks_keys()) return;
  for (const Tensor& bound : inputs.subspan(1)) RequireModest(bound);
  key_bound_ = *inputs[1].as<float>();
}

bool PresentRows::HasEveryKeyOf(const compute::Reach& reach, const Dims& scores) const {
  const int64_t positions = scores.end()[-2];
  const int64_t heads = Product(std::span(scores).first(scores.size() - 2));
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t example = head / (heads / scores[0]);
    const Range some = queries_ ? queries_->runs[example] : Range{0, positions};
    if (some.size() == 0) continue;
    const Range live = reach.Of({head * positions + some.begin, head * positions + some.end})[1];
    const Range present = key_runs_[example % key_runs_.size()];
    if (live.begin < present.begin || live.end > present.end) return false;
  }
  return true;
}

// The bound on the missing keys comes from the model's weights, and is loose. If a mask is only
// -10000, it takes the queries' true lengths to make up for that.
compute::Reach PresentRows::ProveReach(const Context& context, const compute::Masking& masking,
                                       Tensors operands, const compute::Matrix& queries) const {
  const int64_t depth = queries.columns;
  const float keys = MagnitudeOf(context, operands[1]);
  const auto attempt = [&](float query_sum) -> std::optional<compute::Reach> {
    const float factor = query_sum * kScoreRounding;
    compute::Reach reach(context, masking, attending(),
                         {factor * keys, factor * std::max(keys, key_bound_)});
    if (!HasEveryKeyOf(reach, *masking.score_inputs[0].shape)) return std::nullopt;
    return reach;
  };
  const Tensor& q = operands[0];
  if (std::isinf(MagnitudeOf(context, operands[2])) || depth > kDeepestBounded) throw Unproven();
  auto reach = attempt(MagnitudeOf(context, q) * static_cast<float>(depth));
  if (!reach && queries.column_stride == 1 && depth > 0) {
    reach = attempt(compute::LongestRow(context, q.as<float>(), q.size() / depth, depth) *
                    std::sqrt(static_cast<float>(depth)));
  }
  if (!reach) throw Unproven();
  return *std::move(reach);
}

}  // namespace zentf::steps
