// Resizing in which an output reads at most two pixels along each axis.
#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/resizing/pixels.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// The options are those of TensorFlow's ops.
struct Resizing {
  Dims to;               // NHWC, and not empty.
  bool nearest = false;  // Or else bilinear.
  bool align_corners = false;
  bool half_pixel_centers = false;
};

void Resize(const Context& context, const Resizing& resizing, const Epilogue& epilogue,
            const Pixels& input, float* output);

struct Cropping {
  Dims to;
  bool nearest = false;
  float outside = 0;
  const float* boxes = nullptr;     // Top, left, bottom and right, where an image spans 0 to 1.
  const int32_t* images = nullptr;  // That of each box.
};

void Crop(const Context& context, const Cropping& cropping, const Epilogue& epilogue,
          const Pixels& input, float* output);

}  // namespace zentf::compute
