#pragma once

#include "engine/base/formula.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// ResizeBilinear or ResizeNearestNeighbor. Inputs: an NHWC image, the int32 height and width.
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

}  // namespace zentf::schema
