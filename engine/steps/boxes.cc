#include <algorithm>

#include "engine/base/error.h"
#include "engine/compute/boxes/suppress.h"
#include "engine/steps/copy.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

constexpr double kCyclesToSuppress = 30'000;  // Besides a look at each score.

float FloatIn(const Tensor& tensor, const char* role) {
  Require(tensor.dtype == DType::kFloat && tensor.rank() == 0, role, " must be 0-D, got shape ",
          tensor.shape);
  return *tensor.as<float>();
}

int64_t CountIn(const Tensor& tensor, const char* role) {
  Require(tensor.dtype == DType::kInt32 && tensor.rank() == 0, role, " must be 0-D, got shape ",
          tensor.shape);
  return *tensor.as<int32_t>();
}

// The boxes have one more axis than their scores.
compute::Suppression SuppressionOf(const Tensor& boxes, const Tensor& scores, int score_rank,
                                   const Tensor& iou_threshold, const Tensor& score_threshold) {
  Require(boxes.dtype == DType::kFloat && boxes.rank() == score_rank + 1, "boxes must be ",
          score_rank + 1, "-D, got shape ", boxes.shape);
  Require(boxes.shape.back() == 4, "boxes must have 4 columns, got shape ", boxes.shape);
  Require(scores.dtype == DType::kFloat && scores.rank() == score_rank, "scores must be ",
          score_rank, "-D, got shape ", scores.shape);
  const float iou = FloatIn(iou_threshold, "iou_threshold");
  Require(iou >= 0 && iou <= 1, "iou_threshold must be in [0, 1]");
  return {.corners = boxes.as<float>(),
          .scores = scores.as<float>(),
          .iou_threshold = iou,
          .score_threshold = FloatIn(score_threshold, "score_threshold")};
}

void Suppress(const Context& context, bool pads, Inputs inputs, Outputs outputs) {
  compute::Suppression suppression = SuppressionOf(inputs[0], inputs[1], 1, inputs[3], inputs[4]);
  suppression.boxes = inputs[0].shape[0];
  suppression.most = CountIn(inputs[2], "max_output_size");
  const float sigma = FloatIn(inputs[5], "soft_nms_sigma");
  Require(inputs[1].size() == suppression.boxes && suppression.boxes <= INT32_MAX,
          "scores has incompatible shape ", inputs[1].shape, " for boxes ", inputs[0].shape);
  Require(suppression.most >= 0, "output size must be non-negative");
  Require(sigma >= 0, "soft_nms_sigma_val must be >= 0");

  const std::vector<compute::Detection> detections = compute::Suppress(suppression, sigma);
  const Dims shape = {pads ? suppression.most : std::ssize(detections)};
  outputs[0] = Zeros(context, DType::kInt32, shape);
  outputs[1] = Zeros(context, DType::kFloat, shape);
  outputs[2] = Tensor::Allocate(context, DType::kInt32, {});
  std::ranges::transform(detections, outputs[0].as<int32_t>(), &compute::Detection::box);
  std::ranges::transform(detections, outputs[1].as<float>(), &compute::Detection::score);
  *outputs[2].as<int32_t>() = static_cast<int32_t>(detections.size());
}

void SuppressByClass(const Context& context, const schema::SuppressByClass& schema, Inputs inputs,
                     Outputs outputs) {
  compute::Suppression first = SuppressionOf(inputs[0], inputs[1], 3, inputs[4], inputs[5]);
  const Dims &boxes = inputs[0].shape, &scores = inputs[1].shape;
  Require(boxes[0] == scores[0], "boxes and scores must have same batch size");
  Require(boxes[1] == scores[1], "scores has incompatible shape ", scores, " for boxes ", boxes);
  Require(boxes[2] == 1 || boxes[2] == scores[2],
          "third dimension of boxes must be either 1 or num classes");
  Require(scores[1] == 0 || scores[2] <= INT32_MAX / scores[1],
          "An image has too many scores: ", scores);
  first.boxes = boxes[1];
  first.classes = scores[2];
  first.classes_share_boxes = boxes[2] == 1;
  first.most_of_class = CountIn(inputs[2], "max_size_per_class");
  first.most = CountIn(inputs[3], "max_total_size");
  Require(first.most_of_class > 0, "max_size_per_class must be positive");
  Require(first.most > 0, "max_total_size must be > 0");
  if (schema.pads_per_class)
    first.most = std::min(first.most, first.most_of_class * std::min(first.classes, first.most));

  const int64_t images = boxes[0], room = first.most;
  outputs[0] = Zeros(context, DType::kFloat, {images, room, 4});
  outputs[1] = Zeros(context, DType::kFloat, {images, room});
  outputs[2] = Zeros(context, DType::kFloat, {images, room});
  outputs[3] = Tensor::Allocate(context, DType::kInt32, {images});
  const auto clipped = [&](float edge) {
    return schema.clips_boxes ? std::max(std::min(edge, 1.0F), 0.0F) : edge;
  };
  const auto suppress_images = [&](const Context& context, Range some) {
    for (int64_t image = some.begin; image < some.end; ++image) {
      compute::Suppression own = first;
      own.corners += image * boxes[1] * boxes[2] * 4;
      own.scores += image * scores[1] * scores[2];
      int64_t place = image * room;
      for (const auto [box, label, score] : compute::SuppressByClass(context, own)) {
        const float* corners = own.CornersOf(box, label);
        std::transform(corners, corners + 4, outputs[0].as<float>() + 4 * place, clipped);
        outputs[1].as<float>()[place] = score;
        outputs[2].as<float>()[place++] = static_cast<float>(label);
      }
      outputs[3].as<int32_t>()[image] = static_cast<int32_t>(place - image * room);
    }
  };
  if (images == 1) return suppress_images(context, {0, 1});
  context.ParallelRanges(images,
                         kCyclesToSuppress + 0.25 * static_cast<double>(scores[1] * scores[2]),
                         suppress_images);
}

}  // namespace

Operator Make(const schema::Suppress& suppress) {
  return [suppress](const Context& context, Inputs inputs, Outputs outputs) {
    Suppress(context, suppress.pads, inputs, outputs);
  };
}

Operator Make(const schema::SuppressByClass& suppress) {
  return [suppress](const Context& context, Inputs inputs, Outputs outputs) {
    SuppressByClass(context, suppress, inputs, outputs);
  };
}

}  // namespace zentf::steps
