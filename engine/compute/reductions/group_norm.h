#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// Of [examples, positions, channels], none of which is 0.
struct GroupNormalization {
  int64_t examples = 1;
  int64_t positions = 1;
  int64_t channels = 1;
  int64_t groups = 1;
  float epsilon = 0;
};

// In two passes. `output` may be `input`.
void NormalizeGroups(const Context& context, const GroupNormalization& norm,
                     const Epilogue& epilogue, const float* input, float* output);

}  // namespace zentf::compute
