#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::Fourier& fourier, const Site& site) {
  MaybeShape shape = site.in[0]->rank() > 0 ? site.in[0]->shape : std::nullopt;
  if (shape) {
    const MaybeShape lengths = site.SizesIn(site.in.back());
    const Dim length = lengths && lengths->size() == 1 ? lengths->front() : Dim::Unknown();
    // A length of 0 has no frequencies at all, so the formula needs a constant.
    const bool has_frequencies = length.is_constant() && length.offset > 0;
    shape->back() = fourier.inverse   ? length
                    : has_frequencies ? length.offset / 2 + 1
                                      : Dim::Unknown();
  }
  return Types(fourier.inverse ? 1 : 2, {DType::kFloat, shape});
}

bool KeepsExamplesApart(const schema::Fourier& fourier, const Batched& batched) {
  const int parts = fourier.inverse ? 2 : 1;
  return batched.axis + 1 < batched.value->rank() && batched.Sliced() == parts &&
         batched.Has(parts, Role::kShared);
}

Types Infer(const schema::ToComplex& /*join*/, const Site& site) {
  return {{DType::kComplex, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::ToComplex& /*join*/, const Batched& batched) {
  return batched.Sliced() == 2;
}

Types Infer(const schema::FromComplex& /*split*/, const Site& site) {
  return Types(2, {DType::kFloat, site.in[0]->shape});
}

bool KeepsExamplesApart(const schema::FromComplex& /*split*/, const Batched& batched) {
  return batched.OnlyFirstIsSliced();
}

}  // namespace zentf::ir
