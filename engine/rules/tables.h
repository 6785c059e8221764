#pragma once

#include <optional>

#include "engine/ir/builder.h"

namespace zentf::rules {

struct TakenRows {
  ir::Value table;
  ir::Value ids;
  int64_t wrap = 0;  // Added to negative ids.
};

// A gather along the first axis. It sees through mixed precision's cast of the whole table, and
// through Keras's wrapping of the ids.
std::optional<TakenRows> MatchTakenRows(ir::Value value);

}  // namespace zentf::rules
