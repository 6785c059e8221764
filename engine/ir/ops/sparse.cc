#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::SparseReshape& /*reshape*/, const Site& site) {
  const Dim rank = site.in[2]->dim(0);
  return {{DType::kInt64, Shape{site.in[0]->dim(0), rank}}, {DType::kInt64, Shape{rank}}};
}

bool KeepsExamplesApart(const schema::SparseReshape& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::FillEmptyRows& fill, const Site& site) {
  const Shape vector = {Dim::Unknown()};
  const Shape indices = fill.ragged ? vector : Shape{Dim::Unknown(), site.in[0]->dim(1)};
  return {{DType::kInt64, indices},
          {site.in[1]->dtype, vector},
          {DType::kBool, vector},
          {DType::kInt64, Shape{site.in[1]->dim(0)}}};
}

bool KeepsExamplesApart(const schema::FillEmptyRows& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::Repeat& /*repeat*/, const Site& site) {
  return {{site.in[0]->dtype, Shape{Dim::Unknown()}}};
}

bool KeepsExamplesApart(const schema::Repeat& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
