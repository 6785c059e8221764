#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::Softmax& /*softmax*/, const Site& site) {
  return {{DType::kFloat, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Softmax& /*softmax*/, const Batched& batched) {
  return batched.axis < batched.value->rank() - 1 && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Reduce& reduce, const Site& site) {
  const int rank = site.in[0]->rank();
  const int first = reduce.first_axis + (reduce.first_axis < 0 ? rank : 0);
  if (first < 0 || first + reduce.axes > rank) return {Type()};
  Shape shape = *site.in[0]->shape;
  shape.erase(shape.begin() + first, shape.begin() + first + reduce.axes);
  if (reduce.keep_dims) shape.insert(shape.begin() + first, reduce.axes, 1);
  return {{DType::kFloat, shape}};
}

bool KeepsExamplesApart(const schema::Reduce& /*reduce*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Norm& norm, const Site& site) {
  const auto residual = site.in.subspan(1, norm.residual ? 1 : 0);
  return {site.Finished(site.Broadcast(site.in[0]->shape, residual), norm.epilogue,
                        1 + residual.size())};
}

bool KeepsExamplesApart(const schema::Norm& norm, const Batched& batched) {
  return batched.axis < batched.value->rank() - norm.axes && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::GroupNorm& norm, const Site& site) {
  return {site.Finished(site.in[0]->shape, norm.epilogue, 1)};
}

bool KeepsExamplesApart(const schema::GroupNorm& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
