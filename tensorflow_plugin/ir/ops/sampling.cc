#include "tensorflow_plugin/ir/ops.h"

namespace zentf::ir {
namespace {

Dim CountIn(const Site& site, Value count) {
  const bool known =
      count->rank() == 0 && count->elements && site.symbols.IsSize(count->elements->front());
  return known ? count->elements->front() : Dim::Unknown();
}

}  // namespace

Types Infer(const schema::TopK& top, const Site& site) {
  MaybeShape shape = site.in[0]->rank() > 0 ? site.in[0]->shape : std::nullopt;
  if (shape) shape->back() = CountIn(site, site.in[1]);
  return {{DType::kFloat, shape}, {top.dtype, shape}};
}

bool KeepsExamplesApart(const schema::TopK& /*top*/, const Batched& batched) {
  return batched.axis < batched.value->rank() - 1 && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Multinomial& multinomial, const Site& site) {
  return {{multinomial.dtype, Shape{site.in[0]->dim(0), CountIn(site, site.in[1])}}};
}

// The rows draw from one stream of numbers.
bool KeepsExamplesApart(const schema::Multinomial& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
