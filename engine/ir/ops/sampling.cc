#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::TopK& top, const Site& site) {
  MaybeShape shape = site.in[0]->rank() > 0 ? site.in[0]->shape : std::nullopt;
  if (shape) shape->back() = site.CountIn(site.in[1]);
  return {{site.in[0]->dtype, shape}, {top.dtype, shape}};
}

bool KeepsExamplesApart(const schema::TopK& /*top*/, const Batched& batched) {
  return batched.axis < batched.value->rank() - 1 && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Multinomial& multinomial, const Site& site) {
  return {{multinomial.dtype, Shape{site.in[0]->dim(0), site.CountIn(site.in[1])}}};
}

// The rows draw from one stream of numbers.
bool KeepsExamplesApart(const schema::Multinomial& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
