// Convolutions over NHWC images. None has an empty output.
#pragma once

#include <optional>
#include <vector>

#include "engine/compute/products/gemm.h"
#include "engine/compute/weights/packed_forms.h"
#include "engine/compute/windows/window.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {

struct Convolution {
  Geometry geometry;
  int64_t groups = 1;
  Weights filter;  // [height, width, input channels of a group, output channels]
  const Epilogue* epilogue = nullptr;
  float* row_means = nullptr;  // If set, a depthwise one also writes each output row's mean pixel.
  // For ConvolveDirectly, each image may be a volume of frames. The geometry's input channels then
  // count those of all the frames under the filter, as in volumes.h.
  Axis z = {1, 1};

  int64_t depth() const { return geometry.taps() * geometry.input_channels / groups; }
  bool IsDepthwise() const { return groups > 1 && groups == geometry.input_channels; }
  bool IsPointwise() const;
  Matrix FilterMatrix() const {
    return {filter.data, depth(),     geometry.output_channels, geometry.output_channels,
            1,           filter.dtype};
  }
  Scheme FilterScheme() const;  // For DirectConvolution.

  // The format in which it multiplies, if that is integers. It does not depend on the batch, whose
  // size should not change an example's answer.
  std::optional<WeightFormat> Integers() const;
  // Then each pixel has levels of its own, and DirectConvolution does it. Otherwise each image has.
  bool ReadsSinglePixels() const { return z.taps * geometry.taps() == 1; }
};

// By the method that suits the shape.
void Convolve(const Context& context, const Convolution& conv, const Image& input, float* output);

// As matrix products, whatever the shape.
void ConvolveDirectly(const Context& context, const Convolution& conv, const Image& input,
                      float* output);

// Whether the output may be the epilogue's SoleResidual(), which saves a third of the traffic.
bool MayOverwriteResidual(const Convolution& conv);

// A convolution as matrix products, one for each group, with a row for each output pixel.
class DirectConvolution {
 public:
  // Copies the input if it needs padding, or does not exist yet and is read more than once.
  DirectConvolution(const Context& context, const Convolution& conv, const Image& input);

  // For `pixels` only, the first of which goes to `output`.
  Gemm GemmOf(int64_t group, Range pixels, float* output) const;

 private:
  const Convolution& conv_;
  const Image& image_;
  const float* input_;  // Null if the pixels are read from `image_`.
  std::shared_ptr<void> padded_;
  bool paired_;  // See Gemm.
  std::optional<Patches> patches_;
  PackedForms own_forms_;
  const PackedForms::Matrices* filters_;
};

}  // namespace zentf::compute
