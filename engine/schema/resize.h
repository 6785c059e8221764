// Operations that sample NHWC images at other places. An image may be float32 or uint8, and the
// result is float32.
#pragma once

#include "engine/base/formula.h"
#include "engine/base/sampling_kernel.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// ResizeBilinear or ResizeNearestNeighbor. Inputs: an image, the int32 height and width.
struct Resize {
  bool nearest = false;
  bool align_corners = false;
  bool half_pixel_centers = false;
  Formula epilogue;
  ZENTF_FIELDS(nearest, align_corners, half_pixel_centers, epilogue)

  Traits traits() const {
    return {2 + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnValues,
            kPacksNothing};
  }
};

// ResizeBicubic, ResizeArea or ScaleAndTranslate, in which an output reads more than two pixels
// along each axis. Inputs: as for Resize, and then the last one's scale and translation.
struct Resample {
  ZENTF_ENUM(Kind, kBicubic, kArea, kScaleAndTranslate)
  Kind kind = Kind::kBicubic;
  bool align_corners = false;
  bool half_pixel_centers = false;
  SamplingKernel kernel = SamplingKernel::kLanczos3;  // These two are ScaleAndTranslate's.
  bool antialias = false;
  Formula epilogue = {};
  ZENTF_FIELDS(kind, align_corners, half_pixel_centers, kernel, antialias, epilogue)

  int64_t operands() const { return kind == Kind::kScaleAndTranslate ? 4 : 2; }
  Traits traits() const {
    return {operands() + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnValues,
            kPacksNothing};
  }
};

// CropAndResize(images, boxes, the image of each box, the int32 height and width).
struct Crop {
  bool nearest = false;
  float outside = 0;  // The value of a sample that lies outside its image.
  Formula epilogue = {};
  ZENTF_FIELDS(nearest, outside, epilogue)

  Traits traits() const {
    return {4 + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnValues,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
