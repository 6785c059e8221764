#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// Whether the first two inputs hold the same examples, and the third is shared.
bool PairsExamples(const Batched& batched) {
  return batched.Sliced() == 2 && batched.roles[0] == batched.roles[1] &&
         batched.Has(2, Role::kShared) &&
         batched.input(0)->dim(batched.axis) == batched.input(1)->dim(batched.axis);
}

}  // namespace

Types Infer(const schema::Update& /*update*/, const Site& site) {
  return {{site.in[0]->dtype, site.in[0]->shape}};
}

// The start along the examples can only be clamped to 0.
bool KeepsExamplesApart(const schema::Update& /*update*/, const Batched& batched) {
  return PairsExamples(batched);
}

Types Infer(const schema::DynamicSlice& /*slice*/, const Site& site) {
  return {{site.in[0]->dtype, site.SizesIn(site.in[2])}};
}

bool KeepsExamplesApart(const schema::DynamicSlice& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::Scatter& /*scatter*/, const Site& site) {
  return {{site.in[0]->dtype, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Scatter& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::BatchGather& gather, const Site& site) {
  const Value table = site.in[0];
  const Value ids = site.in[1];
  const std::optional<int> axis = AxisOf(site.in[2], table->rank());
  const int64_t batch = gather.batch_dims + (gather.batch_dims < 0 ? ids->rank() : 0);
  if (!axis || batch < 0 || batch > ids->rank() || batch > *axis) return {{table->dtype}};
  Shape shape = *table->shape;
  shape.insert(shape.erase(shape.begin() + *axis), ids->shape->begin() + batch, ids->shape->end());
  return {{table->dtype, shape}};
}

bool KeepsExamplesApart(const schema::BatchGather& gather, const Batched& batched) {
  return batched.axis < gather.batch_dims && PairsExamples(batched);
}

Types Infer(const schema::GatherNd& /*gather*/, const Site& site) {
  const Value table = site.in[0];
  const Value indices = site.in[1];
  const Dim depth = indices->dim(-1);
  if (!depth.is_constant() || depth.offset > table->rank()) return {{table->dtype}};
  Shape shape(indices->shape->begin(), indices->shape->end() - 1);
  shape.insert(shape.end(), table->shape->begin() + depth.offset, table->shape->end());
  return {{table->dtype, shape}};
}

bool KeepsExamplesApart(const schema::GatherNd& /*gather*/, const Batched& batched) {
  return batched.Has(0, Role::kShared) && batched.roles[1] == Role{Role::kExamples, batched.axis} &&
         batched.axis + 1 < batched.input(1)->rank();
}

Types Infer(const schema::Where& /*where*/, const Site& site) {
  const Value truths = site.in[0];
  return {{DType::kInt64, Shape{Dim::Unknown(), truths->shape ? truths->rank() : Dim::Unknown()}}};
}

bool KeepsExamplesApart(const schema::Where& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
