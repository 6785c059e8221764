#include <memory>
#include <utility>

#include "engine/base/error.h"
#include "engine/compute/weights/codes.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

// `tensor` as it broadcasts to a matrix of that shape.
compute::Matrix MatrixOf(const Tensor& tensor, const Dims& shape, bool transposed) {
  Require(shape.size() == 2 && Broadcast(shape, tensor.shape) == shape,
          "Cannot pack a matrix of shape ", shape, " from ", tensor.shape);
  const Dims strides = BroadcastStrides(tensor.shape, 2);
  const compute::Matrix matrix = {tensor.data, shape[0],   shape[1],
                                  strides[0],  strides[1], tensor.dtype};
  return transposed ? matrix.Transposed() : matrix;
}

Tensor Wrap(compute::PackedMatrix matrix) {
  const auto owner = std::make_shared<compute::PackedMatrix>(std::move(matrix));
  return {DType::kPacked, {owner->depth, owner->columns}, owner.get(), owner};
}

}  // namespace

Operator Make(const schema::PackCodes& pack) {
  return [pack](const Context& context, Inputs inputs, Outputs outputs) {
    Require(IsByte(inputs[0].dtype), "The codes must be int8 or uint8");
    const Tensor scales = ToFloat(context, inputs[1]), zeros = ToFloat(context, inputs[2]);
    const auto matrix = [&](const Tensor& each) {
      return MatrixOf(each, inputs[0].shape, pack.transposed);
    };
    outputs[0] = Wrap(compute::PackCodes(
        context, {matrix(inputs[0]), matrix(scales), matrix(zeros), pack.divides}));
  };
}

Operator Make(const schema::Compress& compress) {
  return [compress](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor floats = ToFloat(context, inputs[0]);
    outputs[0] =
        Wrap(Pack(context, MatrixOf(floats, floats.shape, compress.transposed), compress.scheme));
  };
}

}  // namespace zentf::steps
