#pragma once

#include <array>
#include <string_view>

#include "engine/base/precision.h"
#include "engine/ir/builder.h"

namespace zentf::compose {

// Of two floating-point operands, as float32. The equation names its output, as "ab,bc->ac" does.
// Both throw Refusal.
ir::Value Einsum(ir::Builder& builder, std::string_view equation, std::array<ir::Value, 2> operands,
                 const Precision& precision);

// The same for operands whose ranks are not known. It is slower.
ir::Value EinsumOfAnyRanks(ir::Builder& builder, std::string_view equation,
                           std::array<ir::Value, 2> operands, const Precision& precision);

}  // namespace zentf::compose
