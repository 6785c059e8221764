// Non-max suppression, which takes boxes by falling score and drops those that overlap an earlier.
#pragma once

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// NonMaxSuppressionV5(boxes, scores, the most to take, the IoU threshold, the score threshold, the
// sigma of soft suppression). Outputs: indices, scores and their number.
struct Suppress {
  bool pads = false;  // With zeros, up to the most that it may take.
  ZENTF_FIELDS(pads)

  Traits traits() const {
    return {6, 3, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// CombinedNonMaxSuppression(boxes, scores, the most of a class, the most in all, the IoU threshold,
// the score threshold). Outputs, for each image: boxes, scores, classes and their number.
struct SuppressByClass {
  bool pads_per_class = false;
  bool clips_boxes = true;
  ZENTF_FIELDS(pads_per_class, clips_boxes)

  Traits traits() const {
    return {6, 4, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
