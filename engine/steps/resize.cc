#include "engine/compute/windows/resize.h"

#include "engine/base/error.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {

Operator Make(const schema::Resize& resize) {
  return [resize](const Context& context, Inputs inputs, Outputs outputs) {
    const Dims& from = inputs[0].shape;
    const Dims size = IntegersOf(inputs[1]);
    Require(from.size() == 4 && from[1] > 0 && from[2] > 0 && from[3] > 0,
            "The input must be 4-dimensional, with pixels and channels, but it has shape ", from);
    Require(inputs[1].shape == Dims{2} && size[0] > 0 && size[1] > 0,
            "The size must be two positive numbers, but it is ", size);
    Result result(context, {from[0], size[0], size[1], from[3]}, resize.epilogue,
                  inputs.subspan(2));
    if (!result.empty()) {
      compute::Resize(
          context,
          {from, result.shape(), resize.nearest, resize.align_corners, resize.half_pixel_centers},
          result.epilogue(), inputs[0].as<float>(), result.Allocate());
    }
    outputs[0] = result.Finish();
  };
}

}  // namespace zentf::steps
