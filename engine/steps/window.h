// TensorFlow's rules for windows, and the checks that images and volumes share.
#pragma once

#include "engine/compute/windows/conv.h"
#include "engine/steps/operator.h"

namespace zentf::steps {

// `index` is 0 for the height.
compute::Axis AxisOf(const schema::Window& window, size_t index, const Dims& image, int64_t taps);

compute::Geometry GeometryOf(const schema::Window& window, const Dims& image, int64_t height,
                             int64_t width);

// Of the image whose channels are those of `first` and then of the `others`.
Dims JoinedShape(const Tensor& first, Tensors others);
// Codes among them are converted to floats, in place.
compute::Image JoinChannels(const Context& context, Tensor& first, Inputs others);

// Without an epilogue. It may change the filter's type.
compute::Convolution ConvolutionOf(const Context& context, const schema::Conv& conv,
                                   const Dims& image, Tensor& filter);

}  // namespace zentf::steps
