// Works back from a function's results to the nodes that need not compute all their rows.
#pragma once

#include <vector>

#include "engine/rules/padding/partial_reads.h"
#include "engine/rules/padding/row_wise.h"

namespace zentf::rules {

// Connected nodes that treat each row by itself, and whose results are otherwise only read in part.
struct RowWiseGroup {
  struct Member {
    ir::Node* node;
    std::vector<Reading> readings;
    // It leads only to picks, as what follows the last attention of a classifier does. It then
    // needs just their rows, and not the keys that those see.
    bool is_only_picked = true;
  };

  std::vector<Member> members;  // Each after those that it reads.
  std::vector<PartialRead> reads;
};

// Those that are worth packing, the last first. Nodes that were made after the `newest` are left
// out.
std::vector<RowWiseGroup> FindRowWiseGroups(ir::Builder& builder, int newest);

}  // namespace zentf::rules
