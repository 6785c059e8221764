#include "engine/compute/resizing/resize.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/compute/resizing/resample.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {
namespace {

using compute::AxisFilter;

// Types that the kernels do not read are converted in place.
compute::Pixels PixelsOf(const Context& context, Tensor& images, int64_t least_channels = 1) {
  const Dims& shape = images.shape;
  Require(shape.size() == 4 && shape[1] > 0 && shape[2] > 0 && shape[3] >= least_channels,
          "The input must be 4-dimensional, with pixels and channels, but it has shape ", shape);
  if (images.dtype != DType::kUInt8) images = ToFloat(context, images);
  return {images.data, images.dtype, images.shape};
}

Dims ShapeOfResult(int64_t count, const Tensor& size, const compute::Pixels& input) {
  const Dims sides = IntegersOf(size);
  Require(size.shape == Dims{2} && sides[0] > 0 && sides[1] > 0,
          "The size must be two positive numbers, but it is ", sides);
  return {count, sides[0], sides[1], input.shape[3]};
}

// Its number for the rows, and then that for the columns.
const float* PairIn(const Tensor& tensor, const char* role) {
  Require(tensor.dtype == DType::kFloat && tensor.shape == Dims{2}, role,
          " must be two floats, but it has shape ", tensor.shape);
  return tensor.as<float>();
}

compute::Resampling PlanResampling(const schema::Resample& resample, const Dims& from,
                                   const Dims& to, Tensors operands) {
  using Kind = schema::Resample::Kind;
  const auto along = [&](size_t axis) {
    if (resample.kind == Kind::kArea)
      return AxisFilter::Area(from[axis], to[axis], resample.align_corners);
    if (resample.kind == Kind::kBicubic) {
      return AxisFilter::Bicubic(from[axis], to[axis], resample.align_corners,
                                 resample.half_pixel_centers);
    }
    const float scale = PairIn(operands[2], "The scale")[axis - 1];
    const float translation = PairIn(operands[3], "The translation")[axis - 1];
    Require(scale > 0, "Scale must be greater than zero.");
    return AxisFilter::Of(resample.kernel, from[axis], to[axis],
                          {scale, translation, resample.antialias});
  };
  const float area = compute::SpacingOf(from[1], to[1], resample.align_corners) *
                     compute::SpacingOf(from[2], to[2], resample.align_corners);
  return {to, along(1), along(2), resample.kind == Kind::kArea ? 1 / area : 1};
}

void RequireBoxes(const Tensor& boxes, const Tensor& images, int64_t image_count) {
  Require(boxes.dtype == DType::kFloat && boxes.rank() == 2,
          "boxes must be 2-D, got: ", boxes.shape);
  Require(images.dtype == DType::kInt32 && images.rank() == 1,
          "box_indices must be rank 1 but is shape ", images.shape);
  Require(boxes.shape[1] == 4 || boxes.shape[0] == 0, "boxes must have 4 columns");
  Require(images.shape[0] == boxes.shape[0], "box_index has incompatible shape");
  const auto is_image = [&](int32_t index) { return index >= 0 && index < image_count; };
  if (!std::all_of(images.as<int32_t>(), images.as<int32_t>() + images.size(), is_image))
    throw OutOfRange("box_index has values outside [0, batch_size)");
  Require(std::all_of(boxes.as<float>(), boxes.as<float>() + boxes.size(),
                      [](float edge) { return std::isfinite(edge); }),
          "Boxes contains at least one element that is not finite");
}

}  // namespace

Operator Make(const schema::Resize& resize) {
  return [resize](const Context& context, Inputs inputs, Outputs outputs) {
    const compute::Pixels input = PixelsOf(context, inputs[0]);
    Result result(context, ShapeOfResult(input.shape[0], inputs[1], input), resize.epilogue,
                  inputs.subspan(2));
    if (!result.empty()) {
      compute::Resize(
          context,
          {result.shape(), resize.nearest, resize.align_corners, resize.half_pixel_centers},
          result.epilogue(), input, result.Allocate());
    }
    outputs[0] = result.Finish();
  };
}

Operator Make(const schema::Resample& resample) {
  return [resample](const Context& context, Inputs inputs, Outputs outputs) {
    const Inputs operands = Take(inputs, resample.operands());
    const compute::Pixels input = PixelsOf(context, operands[0]);
    Result result(context, ShapeOfResult(input.shape[0], operands[1], input), resample.epilogue,
                  inputs);
    if (!result.empty()) {
      float* output = result.Allocate();  // First, so that a huge size fails before it is planned.
      compute::Resample(context, PlanResampling(resample, input.shape, result.shape(), operands),
                        result.epilogue(), input, output);
    }
    outputs[0] = result.Finish();
  };
}

Operator Make(const schema::Crop& crop) {
  return [crop](const Context& context, Inputs inputs, Outputs outputs) {
    const compute::Pixels input = PixelsOf(context, inputs[0], 0);
    const Tensor &boxes = inputs[1], &images = inputs[2];
    RequireBoxes(boxes, images, input.shape[0]);
    Result result(context, ShapeOfResult(boxes.shape[0], inputs[3], input), crop.epilogue,
                  inputs.subspan(4));
    if (!result.empty()) {
      compute::Crop(
          context,
          {result.shape(), crop.nearest, crop.outside, boxes.as<float>(), images.as<int32_t>()},
          result.epilogue(), input, result.Allocate());
    }
    outputs[0] = result.Finish();
  };
}

}  // namespace zentf::steps
