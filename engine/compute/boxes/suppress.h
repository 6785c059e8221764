// Non-max suppression, with TensorFlow's results down to the order of ties.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/runtime/context.h"

namespace zentf::compute {

// The boxes of one image.
struct Suppression {
  const float* corners = nullptr;  // [boxes, 4], or [boxes, classes, 4] if classes have their own.
  const float* scores = nullptr;   // [boxes, classes]
  int64_t boxes = 0;
  int64_t classes = 1;
  bool classes_share_boxes = true;
  int64_t most = 0;
  int64_t most_of_class = 0;
  float iou_threshold = 0;    // A box that overlaps a better one by more is dropped.
  float score_threshold = 0;  // So is one whose score is no higher.

  const float* CornersOf(int64_t box, int64_t label) const {
    return corners + 4 * (classes_share_boxes ? box : box * classes + label);
  }
};

struct Detection {
  int32_t box;
  int32_t label;
  float score;
};

// For one class. With a positive `sigma` an overlap only lowers a score, by a Gaussian.
std::vector<Detection> Suppress(const Suppression& suppression, float sigma);

// Each class by itself, and then the best of all. Boxes times classes must fit an int32.
std::vector<Detection> SuppressByClass(const Context& context, const Suppression& suppression);

}  // namespace zentf::compute
