// Which positions of each example a stack of attention layers needs; see schema::FindRows.
#pragma once

#include <span>

#include "engine/compute/attention/masks.h"

namespace zentf::compute {

// The first axis of the masks is the examples, or 1.
struct AttentionOnRows {
  const Masks* masks;
  bool has_queries;
  bool has_keys;
};

// Widens each example's run of positions until it has every key that its queries seem to see. That
// is judged with scores of 0, so each attention must still prove it with its own.
void AddVisibleKeys(const Context& context, std::span<const AttentionOnRows> attentions,
                    std::span<Range> examples);

// Whether every query gets a finite weighted mean, while no score exceeds the bound. One whose keys
// are all masked by minus infinity gets NaN, which spreads even from a padded row.
bool StayFinite(const Context& context, const Masks& masks, float bound);

}  // namespace zentf::compute
