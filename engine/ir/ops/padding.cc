#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

Types WithRows(Value tensor, const Dim& examples, const Dim& positions) {
  if (tensor->rank() < 2) return {{tensor->dtype}};
  Shape shape = *tensor->shape;
  shape[0] = examples;
  shape[1] = positions;
  return {{tensor->dtype, shape}};
}

}  // namespace

Types Infer(const schema::FindRows& /*find*/, const Site& site) {
  Shape sizes = site.SizesIn(site.in[0]).value_or(Shape());
  sizes.resize(2, Dim::Unknown());
  return {{DType::kBool, sizes}, {DType::kInt64, Shape()}};
}

Types Infer(const schema::PackRows& /*pack*/, const Site& site) {
  return WithRows(site.in[0], 1, Dim::Unknown());
}

Types Infer(const schema::UnpackRows& /*unpack*/, const Site& site) {
  return WithRows(site.in[0], site.in[1]->dim(0), site.in[1]->dim(1));
}

Types Infer(const schema::Magnitude& /*magnitude*/, const Site& /*site*/) {
  return {{DType::kFloat, Shape()}};
}

// Shards are planned before any of these is made.
bool KeepsExamplesApart(const schema::FindRows& /*find*/, const Batched& /*batched*/) {
  return false;
}
bool KeepsExamplesApart(const schema::PackRows& /*pack*/, const Batched& /*batched*/) {
  return false;
}
bool KeepsExamplesApart(const schema::UnpackRows& /*unpack*/, const Batched& /*batched*/) {
  return false;
}
bool KeepsExamplesApart(const schema::Magnitude& /*magnitude*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
