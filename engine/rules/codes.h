// Floats that are known to lie on levels, and the codes that stand for them.
#pragma once

#include <optional>

#include "engine/ir/builder.h"

namespace zentf::rules {

struct OnLevels {
  Quantisation quantisation;
  ir::Value levels;  // They depend on weights alone.
};

// It sees through what only moves or selects values: views, transposes, padding and max pooling.
// The levels' codes fit a byte.
std::optional<OnLevels> LevelsBehind(ir::Builder& builder, ir::Value floats);

// The codes of an NHWC image that has such levels. Its other readers will read those too.
ir::Value CodesFor(ir::Builder& builder, ir::Value image);

}  // namespace zentf::rules
