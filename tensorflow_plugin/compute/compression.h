// Turns a panel of floats into the narrower words of microkernels::Panels.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/base/settings.h"

namespace zentf::compute {

// How many consecutive weights of a column share a scale and an offset.
int64_t GroupDepth(WeightFormat format, int64_t depth);

// `panel` is [depth, width]. Returns false if integers cannot stand for its values.
bool CompressPanel(const float* panel, int64_t depth, int64_t width, WeightFormat format,
                   uint32_t* words, float* scales);

}  // namespace zentf::compute
