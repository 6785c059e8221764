#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::FindLevels& find, const Site& site) {
  const Dim ranges = find.quantisation.per_channel ? site.in[0]->dim(0) : 1;
  return {{DType::kFloat, Shape{int64_t{kLevelRows}, ranges}}};
}

bool KeepsExamplesApart(const schema::FindLevels& /*find*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::Span& /*span*/, const Site& /*site*/) {
  return Types(2, {DType::kFloat, Shape()});
}

bool KeepsExamplesApart(const schema::Span& /*span*/, const Batched& /*batched*/) { return false; }

Types Infer(const schema::FakeQuant& /*fake*/, const Site& site) {
  return {{DType::kFloat, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::FakeQuant& fake, const Batched& batched) {
  const bool along_ranges =
      fake.quantisation.per_channel && batched.axis + 1 == batched.value->rank();
  return batched.OnlyFirstIsSliced() && !along_ranges;
}

Types Infer(const schema::Quantise& quantise, const Site& site) {
  const auto operands = OperandsOf(quantise, site.in);
  const Value image = operands.image;
  Dim channels = image->dim(3);
  for (const Value part : operands.more_parts) channels = site.symbols.Add(channels, part->dim(3));
  const Shape shape = {image->dim(0), image->dim(1), image->dim(2), channels};
  return {{DType::kCodes, site.Broadcast(shape, operands.prologue)}};
}

bool KeepsExamplesApart(const schema::Quantise& /*quantise*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::PackFilter& /*pack*/, const Site& site) {
  return {{DType::kPacked, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::PackFilter& /*pack*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
