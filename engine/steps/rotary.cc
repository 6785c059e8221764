#include <algorithm>

#include "engine/base/error.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {

Operator Make(const schema::Rotary& /*rotary*/) {
  return [](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& x = inputs[0];
    const Tensor& cosines = inputs[1];
    const Tensor& sines = inputs[2];
    Require(AreFloats(inputs) && x.rank() >= 2 && cosines.rank() >= 1 && sines.IsLike(cosines) &&
                cosines.shape.back() == x.shape.back() && x.shape.back() % 2 == 0 &&
                Broadcast(x.shape, cosines.shape) == x.shape,
            "Cannot rotate ", x.shape, " by ", cosines.shape, " and ", sines.shape);
    const Tensor& output = outputs[0] = ReuseOrAllocate(context, x.shape, inputs.first(1));
    if (x.size() == 0) return;

    // The kernel takes the rows along the last axis but one, which is that of heads or positions.
    const int64_t width = x.shape.back();
    const int64_t run = x.shape.end()[-2];
    const std::span<const int64_t> row_shape = std::span(x.shape).first(x.rank() - 1);
    const Dims strides = BroadcastStrides(cosines.shape, x.shape.size());
    const int64_t stride = strides.end()[-2];
    context.ParallelRanges(x.size() / width, static_cast<double>(width), [&](Range rows) {
      for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
        count = std::min(rows.end - row, run - row % run);
        const int64_t angles = OffsetOf(row, row_shape, strides);
        microkernels::ActiveKernels().elementwise.rotate(
            {x.as<float>() + row * width, width}, {cosines.as<float>() + angles, stride},
            {sines.as<float>() + angles, stride},
            {output.as<float>() + row * width, width, count, width});
      }
    });
  };
}

}  // namespace zentf::steps
