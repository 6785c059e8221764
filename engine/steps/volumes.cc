// Convolutions and pooling in three dimensions.
#include "engine/compute/windows/volumes.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/compute/windows/pool.h"
#include "engine/steps/epilogue.h"
#include "engine/steps/window.h"

namespace zentf::steps {
namespace {

using compute::Axis;
using compute::Geometry;

void CheckVolume(const Dims& shape) {
  Require(shape.size() == 5, "The input must be 5-dimensional, but it has shape ", shape);
}

// As a 2-D filter, which keeps the packed forms.
Tensor Flattened(const Tensor& filter) {
  const Dims& shape = filter.shape;
  Require(shape.size() == 5 && shape[2] > 0,
          "The filter must be 5-dimensional and have a depth, but it has shape ", shape);
  const Dims flat = {shape[0], shape[1], shape[2] * shape[3], shape[4]};
  return Tensor(filter.dtype, flat, filter.data).WithForms(filter.forms());
}

// One image for each volume, with so many frames side by side.
Dims Stacked(const Dims& volume, int64_t frames) {
  return {volume[0], volume[2], volume[3], frames * volume[4]};
}

Dims OutputShape(const Geometry& g, const Axis& z) {
  return {g.images, z.output, g.y.output, g.x.output, g.output_channels};
}

void Pool(const Context& context, bool average, const Geometry& g,
          const compute::Epilogue& epilogue, const float* input, float* output) {
  compute::Pool(context, {g, average, {0, g.y.input}, {0, g.x.input}}, epilogue,
                {input, g.input_channels}, output);
}

}  // namespace

Operator Make(const schema::Conv3D& conv) {
  const schema::Conv flat = {.window = conv.window, .precision = conv.precision, .epilogue = {}};
  return [conv, flat](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& volume = inputs[0];
    CheckVolume(volume.shape);
    Tensor filter = Flattened(inputs[1]);
    const Axis z = AxisOf(conv.across, 0, volume.shape, inputs[1].shape[2]);
    compute::Convolution stacked =
        ConvolutionOf(context, flat, Stacked(volume.shape, z.taps), filter);
    Result result(context, OutputShape(stacked.geometry, z), conv.epilogue, inputs.subspan(2));
    stacked.epilogue = &result.epilogue();
    if (!result.empty())
      ConvolveVolumes(context, stacked, z, volume.as<float>(), result.Allocate());
    outputs[0] = result.Finish();
  };
}

Operator Make(const schema::ConvTranspose3D& conv) {
  return [conv](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor filter = Flattened(inputs[1]);
    const Tensor& volume = inputs[2];
    const Dims shape = IntegersOf(inputs[0]);
    Require(inputs[0].shape == Dims{5} && std::ranges::min(shape) >= 0 &&
                std::ranges::max(shape) <= INT32_MAX,
            "The output must be 5-dimensional, and cannot have the shape ", shape);
    const Axis z = AxisOf(conv.across, 0, shape, inputs[1].shape[2]);
    Geometry forward =
        GeometryOf(conv.window, Stacked(shape, z.taps), filter.shape[0], filter.shape[1]);
    forward.output_channels = filter.shape[3];
    Require(forward.input_channels == filter.shape[2] && OutputShape(forward, z) == volume.shape,
            "The input ", volume.shape, " and the filter do not give the output shape ", shape);
    Result result(context, shape, conv.epilogue, inputs.subspan(3));
    if (!result.empty()) {
      ConvolveVolumesTransposed(context, forward, z, WeightsOf(context, filter), result.epilogue(),
                                volume.as<float>(), result.Allocate());
    }
    outputs[0] = result.Finish();
  };
}

// Within each frame, and then across the frames, each of which is seen as one row.
Operator Make(const schema::Pool3D& pool) {
  return [pool](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& volume = inputs[0];
    CheckVolume(volume.shape);
    const Axis z = AxisOf(pool.across, 0, volume.shape, pool.size[0]);
    Geometry within = GeometryOf(pool.window, Stacked(volume.shape, 1), pool.size[1], pool.size[2]);
    Result result(context, OutputShape(within, z), pool.epilogue, inputs.subspan(1));
    if (!result.empty()) {
      const int64_t pixels = within.y.output * within.x.output, channels = within.input_channels;
      const Geometry across = {within.images, z, {pixels, pixels}, channels, channels};
      within.images *= z.input;
      const Scratch frames(z.Moves() ? within.output_pixels() * channels : 0, context.workspace());
      float* output = result.Allocate();
      Pool(context, pool.average, within,
           z.Moves() ? compute::Epilogue::Nothing() : result.epilogue(), volume.as<float>(),
           z.Moves() ? frames.data() : output);
      if (z.Moves()) Pool(context, pool.average, across, result.epilogue(), frames.data(), output);
    }
    outputs[0] = result.Finish();
  };
}

}  // namespace zentf::steps
