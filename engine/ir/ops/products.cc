#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// `b_at` is the place of b, which the epilogue's inputs follow.
Type ProductType(const schema::MatMul& matmul, const Site& site, size_t b_at) {
  const Value a = site.in[0];
  const Value b = site.in[b_at];
  Shape shape;
  if (!matmul.matrices_only) {
    if (a->rank() < 2 || b->rank() < 2) return {};
    shape = site.symbols.Broadcast(Shape(a->shape->begin(), a->shape->end() - 2),
                                   Shape(b->shape->begin(), b->shape->end() - 2));
  }
  shape.push_back(a->dim(matmul.transpose_a ? -1 : -2));
  shape.push_back(b->dim(matmul.transpose_b ? -2 : -1));
  return site.Finished(shape, matmul.epilogue, b_at + 1);
}

}  // namespace

Types Infer(const schema::MatMul& matmul, const Site& site) {
  return {ProductType(matmul, site, 1)};
}

bool KeepsExamplesApart(const schema::MatMul& /*matmul*/, const Batched& batched) {
  return batched.Sliced() == 1 || (batched.axis < batched.value->rank() - 2 && batched.AllLineUp());
}

Types Infer(const schema::MatMulGroup& group, const Site& site) {
  Types types;
  size_t next = 1;
  for (const schema::MatMul& member : group.members) {
    types.push_back(ProductType(member, site, next));
    next += 1 + EpilogueInputs(member.epilogue);
  }
  return types;
}

bool KeepsExamplesApart(const schema::MatMulGroup& /*operation*/, const Batched& /*batched*/) {
  return false;
}

// The gate's result has the shape of the other product, so it enlarges nothing.
Types Infer(const schema::GatedMatMul& both, const Site& site) {
  const Type gate = ProductType(both.gate, site, 1);
  return {{DType::kFloat,
           site.Broadcast(gate.shape, site.in.subspan(3 + EpilogueInputs(both.gate.epilogue)))}};
}

bool KeepsExamplesApart(const schema::GatedMatMul& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::MatMulTop& top, const Site& site) {
  MaybeShape shape = ProductType(top.product, site, 1).shape;
  if (shape) shape->back() = site.CountIn(site.in.back());
  return {{DType::kFloat, shape}, {top.dtype, shape}};
}

bool KeepsExamplesApart(const schema::MatMulTop& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
