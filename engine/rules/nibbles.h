#pragma once

#include <optional>

#include "engine/ir/builder.h"

namespace zentf::rules {

struct Nibbles {
  ir::Value bytes;
  bool is_signed = false;
};

// If `value` has the halves of some bytes along its last axis, the lower first, and perhaps without
// the very last.
std::optional<Nibbles> MatchNibbles(ir::Builder& builder, ir::Value value);

}  // namespace zentf::rules
