#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/windows/image.h"
#include "engine/compute/windows/window.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

struct Pooling {
  Geometry geometry;
  bool average = false;
  // The input with the zeros around it that take part. Any other padding does not.
  Range y_with_zeros;
  Range x_with_zeros;
};

// A window with a NaN gives NaN. The input has no prologue.
void Pool(const Context& context, const Pooling& pooling, const Epilogue& epilogue,
          const Image& input, float* output);

// The same in a time that hardly grows with the window, in pool_wide.cc.
void PoolWideWindows(const Context& context, const Pooling& pooling, const Epilogue& epilogue,
                     const Image& input, float* output);

}  // namespace zentf::compute
