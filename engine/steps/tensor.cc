#include "engine/steps/tensor.h"

#include <new>

#include "engine/base/error.h"
#include "engine/compute/reductions/reduce.h"
#include "engine/runtime/memory.h"

namespace zentf::steps {

Tensor Tensor::Allocate(const Context& context, DType dtype, const Dims& shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) {
    Require(dim >= 0, "The shape ", shape, " has a negative dimension");
    Require(!__builtin_mul_overflow(count, dim, &count),
            "Encountered overflow when multiplying the sizes of ", shape);
  }
  if (count > int64_t{1} << 56) throw std::bad_alloc();  // Its size in bytes might overflow.
  Tensor tensor{dtype, shape, nullptr, context.Allocate(count * SizeOf(dtype)), true};
  tensor.data = tensor.owner.get();
  return tensor;
}

Dims IntegersOf(const Tensor& tensor) {
  if (tensor.dtype == DType::kInt32) {
    return {tensor.as<int32_t>(), tensor.as<int32_t>() + tensor.size()};
  }
  Require(tensor.dtype == DType::kInt64, "Expected a tensor of int32 or int64");
  return {tensor.as<int64_t>(), tensor.as<int64_t>() + tensor.size()};
}

int64_t IntegerOf(const Tensor& tensor, const char* role) {
  Require(tensor.size() == 1, role, " must be a scalar, but it has shape ", tensor.shape);
  return tensor.dtype == DType::kInt32 ? *tensor.as<int32_t>() : IntegersOf(tensor)[0];
}

float MagnitudeOf(const Context& context, const Tensor& floats) {
  if (const std::optional<float> known = floats.magnitude()) return *known;
  return compute::Magnitude(context, ToFloat(context, floats).as<float>(), floats.size());
}

}  // namespace zentf::steps
