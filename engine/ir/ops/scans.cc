#include <algorithm>

#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

MaybeShape Reduced(Value tensor, Value axes_input, bool keep_dims) {
  const int rank = tensor->rank();
  const auto axes = IntegersOf(axes_input);
  if (rank < 0) return std::nullopt;
  if (!axes) return keep_dims ? MaybeShape(Shape(rank, Dim::Unknown())) : std::nullopt;
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    const auto names = [&](int64_t each) { return each == axis || each == axis - rank; };
    const bool reduced = std::ranges::any_of(*axes, names);
    if (!reduced || keep_dims) shape.push_back(reduced ? 1 : tensor->dim(axis));
  }
  return shape;
}

}  // namespace

Types Infer(const schema::DynamicReduce& reduce, const Site& site) {
  return {{site.in[0]->dtype, Reduced(site.in[0], site.in[1], reduce.keep_dims)}};
}

bool KeepsExamplesApart(const schema::DynamicReduce& /*reduce*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

Types Infer(const schema::ArgExtreme& extreme, const Site& site) {
  return {{extreme.dtype, Reduced(site.in[0], site.in[1], false)}};
}

bool KeepsExamplesApart(const schema::ArgExtreme& /*extreme*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Cumsum& /*cumsum*/, const Site& site) {
  return {{site.in[0]->dtype, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Cumsum& /*cumsum*/, const Batched& batched) {
  const std::optional<int> axis = AxisOf(batched.input(1), batched.value->rank());
  return axis && axis != batched.axis && batched.OnlyFirstIsSliced();
}

}  // namespace zentf::ir
