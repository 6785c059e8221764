#include "engine/compute/attention/reach.h"

#include <algorithm>
#include <cmath>

namespace zentf::compute {
namespace {

// With fewer keys, looking costs more than it can save.
constexpr int64_t kLeastKeys = 32;

// A row of masks costs about as much to look at as a row of scores does to compute among many.
constexpr int64_t kLeastRowsForEachMask = 2;

constexpr int64_t kSampledMasks = 8;

void IncludeBoth(LiveKeys& hull, const LiveKeys& more) {
  for (const int part : {0, 1}) Include(hull[part], more[part]);
}

// The rows of the masks that one of the queries reads.
std::vector<int64_t> RowsInUse(const Masks& masks, std::span<const Range> queries) {
  const int64_t positions = masks.shape().end()[-2];
  const int64_t examples = queries.empty() ? 1 : masks.shape()[0];
  Range of_any = queries.empty() ? Range{0, positions} : Range{};
  for (const Range some : queries) Include(of_any, some);
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < masks.rows(); first += positions) {
    Range some = examples == 1 ? of_any : queries[first / (masks.rows() / examples)];
    if (positions == 1) some = {0, std::min<int64_t>(some.size(), 1)};
    for (int64_t position = some.begin; position < some.end; ++position)
      rows.push_back(first + position);
  }
  return rows;
}

}  // namespace

Reach::Reach(const Masking& masking) {
  const Dims& scores = *masking.score_inputs[0].shape;
  all_ = {Range{0, masking.past_keys}, Range{masking.past_keys, scores.back()}};
  row_shape_ = {scores.begin(), scores.end() - 1};
}

Reach::Reach(const Context& context, const Masking& masking, std::span<const Range> queries,
             FunctionRef<float()> score_bound)
    : Reach(masking) {
  const int64_t keys = all_[1].end;
  // Leaving out zeros regroups the sums, by an amount that depends on the other rows.
  if (keys < kLeastKeys || masking.score_inputs.size() == 1 || context.deterministic() ||
      !IsMonotonic(masking.scores)) {
    return;
  }
  const int64_t count = Product(Masks::ShapeOf(masking)) / keys;
  const bool few_queries = row_shape_.back() <= microkernels::kFewRows;
  if (!few_queries && count * kLeastRowsForEachMask > Product(row_shape_)) return;

  const Masks masks(masking);
  bool promising = false;
  for (int64_t row = 0; row < count && !promising; row += CeilDiv(count, kSampledMasks)) {
    const LiveKeys live = masks.Live(row, {});
    promising = live[0].size() + live[1].size() < keys;
  }
  const float bound = promising ? score_bound() : INFINITY;
  if (std::isfinite(bound)) LookAt(context, masks, queries, {bound, bound});
}

Reach::Reach(const Context& context, const Masking& masking, std::span<const Range> queries,
             ScoreBounds bounds)
    : Reach(masking) {
  if (std::isfinite(bounds.any) && IsMonotonic(masking.scores))
    LookAt(context, Masks(masking), queries, bounds);
}

void Reach::LookAt(const Context& context, const Masks& masks, std::span<const Range> queries,
                   ScoreBounds bounds) {
  const std::vector<int64_t> rows = RowsInUse(masks, queries);
  masks_.resize(masks.rows());
  context.ParallelRanges(std::ssize(rows), masks.CyclesPerRow(), [&](Range some) {
    for (int64_t i = some.begin; i < some.end; ++i) masks_[rows[i]] = masks.Live(rows[i], bounds);
  });
  all_ = {};
  for (const int64_t row : rows) IncludeBoth(all_, masks_[row]);
  strides_ = BroadcastStrides({masks.shape().begin(), masks.shape().end() - 1}, row_shape_.size());
}

LiveKeys Reach::Of(Range rows) const {
  if (masks_.empty()) return all_;
  const LiveKeys* mask = &masks_[OffsetOf(rows.begin, row_shape_, strides_)];
  LiveKeys hull = *mask;
  for (int64_t i = 1; i < rows.size() && strides_.back() != 0; ++i) IncludeBoth(hull, mask[i]);
  return hull;
}

}  // namespace zentf::compute
