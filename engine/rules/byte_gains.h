// Whether a calibrated convolution would be faster in bytes. If not, it should cost no accuracy.
#pragma once

#include "engine/ir/builder.h"

namespace zentf::rules {

// `node` is a Conv whose image and filter have rank 4. `follows_bytes` says whether the layer
// before it could write bytes for it.
bool GainsFromBytes(const ir::Builder& builder, ir::Node& node, bool follows_bytes);

}  // namespace zentf::rules
