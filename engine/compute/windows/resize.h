#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// Between NHWC images that are not empty. The options are those of TensorFlow's ops.
struct Resizing {
  Dims from;
  Dims to;
  bool nearest = false;  // Or else bilinear.
  bool align_corners = false;
  bool half_pixel_centers = false;
};

void Resize(const Context& context, const Resizing& resizing, const Epilogue& epilogue,
            const float* input, float* output);

}  // namespace zentf::compute
