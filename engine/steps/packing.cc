#include <memory>
#include <utility>

#include "engine/base/error.h"
#include "engine/compute/integers/integer_conv.h"
#include "engine/compute/weights/codes.h"
#include "engine/steps/codes.h"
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

Tensor Wrap(const compute::PackedMatrix& matrix, const Dims& shape) {
  const auto owner = std::make_shared<compute::PackedMatrix>(matrix);
  return {DType::kPacked, shape, owner.get(), owner};
}

Tensor Wrap(const compute::PackedMatrix& matrix) {
  return Wrap(matrix, {matrix.depth, matrix.columns});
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

Operator Make(const schema::PackFilter& pack) {
  return [pack](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor filter = ToFloat(context, inputs[0]);
    const Dims& shape = filter.shape;
    Require(
        shape.size() == 4 && filter.size() > 0 && filter.size() / shape[3] <= kMostSymmetricDepth,
        "Cannot pack a filter of shape ", shape);
    const compute::Matrix matrix = {filter.data, filter.size() / shape[3], shape[3], shape[3]};
    compute::SymmetricSource source = compute::AsFilter(matrix, shape[2], shape[1], pack.dilated);
    const Levels image = LevelsOf(pack.image, inputs[1], shape[2]);
    source.input = &image;
    const std::optional<compute::PackedMatrix> packed =
        pack.has_levels
            ? compute::PackOnLevels(context, source, LevelsOf(pack.filter, inputs[2], shape[3]))
            : compute::PackSymmetric(context, source, WeightFormat::kSymmetric8);
    if (!packed) Reject("The filter or its ranges are not finite");
    outputs[0] = Wrap(*packed, shape);
  };
}

}  // namespace zentf::steps
