// Turns a panel of floats into the narrower words of microkernels::Panels.
#pragma once

#include <cstdint>

#include "engine/base/precision.h"
#include "engine/compute/weights/packing.h"

namespace zentf::compute {

// How many consecutive weights of a column share a scale and a shift.
int64_t GroupDepth(WeightFormat format, int64_t depth);

// Whether those two share a word, as bfloat16.
inline bool HasNarrowScales(WeightFormat format) { return format == WeightFormat::kInt4; }

// Whether float16 has the range for these weights, so that it is no worse than bfloat16.
bool FitsFloat16(const Matrix& matrix);

// `panel` is [depth, width], and `words` start as zeros. Returns false if integers cannot stand for
// its values.
bool CompressPanel(const float* panel, int64_t depth, int64_t width, WeightFormat format,
                   uint32_t* words, float* scales);

// Of each column. The depth is a multiple of microkernels::kRotatedRun. It undoes the scaling that
// the activations' rotation brings, too.
void RotatePanel(float* panel, int64_t depth, int64_t width);

}  // namespace zentf::compute
