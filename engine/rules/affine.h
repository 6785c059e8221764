// Floats that stand for integer codes, as a quantised model spells them out.
#pragma once

#include <optional>

#include "engine/ir/builder.h"

namespace zentf::rules {

// (codes - zeros) * scales, or over the scales.
struct Affine {
  ir::Value codes;   // int8 or uint8, of the floats' shape.
  ir::Value scales;  // Either of these may be null.
  ir::Value zeros = {};
  bool divides = false;
};

// The bytes that were cast to give `value`, or null. They are exact in every floating type.
ir::Value BytesBehind(ir::Value value);

// If the scaling is the last thing that was done.
std::optional<Affine> MatchScaled(ir::Value floats);

// It sees through views and transposes, which it then applies to all three.
std::optional<Affine> MatchAffine(ir::Builder& builder, ir::Value floats);

}  // namespace zentf::rules
