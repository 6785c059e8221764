#pragma once

#include "engine/compute/windows/conv.h"

namespace zentf::compute {

// In a transformed tile.
constexpr int64_t Positions(int64_t side) { return (side + 2) * (side + 2); }

// One [input channels, output channels] matrix for each position.
PackedForms::Matrices TransformFilter(const Context& context, const Convolution& conv, int side);

// Whether it has an output channel whose direct sums can be exact, as those of small integers are.
// The transforms would spoil that.
bool NeedsDirectSums(const Convolution& conv);

}  // namespace zentf::compute
