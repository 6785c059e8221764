// Resizing by a separable filter of any width.
#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/resizing/filters.h"
#include "engine/compute/resizing/pixels.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

struct Resampling {
  Dims to;  // NHWC, and not empty.
  AxisFilter down;
  AxisFilter across;
  float scale = 1;  // Of each sum.
};

void Resample(const Context& context, const Resampling& resampling, const Epilogue& epilogue,
              const Pixels& input, float* output);

}  // namespace zentf::compute
