#include "engine/compute/attention/needed_rows.h"

#include <atomic>

namespace zentf::compute {
namespace {

// The keys that those queries see, in any head.
Range KeysSeenBy(const Masks& masks, int64_t example, Range queries) {
  const int64_t positions = masks.shape().end()[-2];
  const int64_t rows = masks.rows() / masks.shape()[0];
  const int64_t first = masks.shape()[0] == 1 ? 0 : example * rows;
  if (positions == 1) queries = {0, std::min<int64_t>(queries.size(), 1)};
  Range keys = {};
  for (int64_t head = first; head < first + rows; head += positions) {
    for (int64_t query = queries.begin; query < queries.end; ++query)
      Include(keys, masks.Live(head + query, {})[1]);
  }
  return keys;
}

void Widen(std::span<const AttentionOnRows> attentions, int64_t example, Range& needed) {
  for (const auto [masks, has_queries, has_keys] : attentions) {
    if (has_keys && !has_queries)
      Include(needed, KeysSeenBy(*masks, example, {0, masks->shape().end()[-2]}));
  }
  for (Range done = {needed.begin, needed.begin}; done.size() < needed.size();) {
    const Range before = {needed.begin, done.begin}, after = {done.end, needed.end};
    done = needed;
    for (const auto [masks, has_queries, has_keys] : attentions) {
      if (!has_keys || !has_queries) continue;
      for (const Range fresh : {before, after}) Include(needed, KeysSeenBy(*masks, example, fresh));
    }
  }
}

}  // namespace

void AddVisibleKeys(const Context& context, std::span<const AttentionOnRows> attentions,
                    std::span<Range> examples) {
  double cycles = 0;
  for (const AttentionOnRows& attention : attentions) {
    const Masks& masks = *attention.masks;
    const int64_t rows = masks.rows() / masks.shape()[0];
    cycles += masks.CyclesPerRow() * static_cast<double>(rows);
  }
  context.ParallelRanges(std::ssize(examples), cycles, [&](Range some) {
    for (int64_t example = some.begin; example < some.end; ++example)
      Widen(attentions, example, examples[example]);
  });
}

bool StayFinite(const Context& context, const Masks& masks, float bound) {
  std::atomic<bool> finite = true;
  context.ParallelRanges(masks.rows(), masks.CyclesPerRow(), [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (!masks.StaysFinite(row, bound)) finite = false;
    }
  });
  return finite;
}

}  // namespace zentf::compute
