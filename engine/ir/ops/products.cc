#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

Type ProductType(const schema::MatMul& matmul, const Site& site, Value a,
                 schema::LayerOperands<const Value> layer) {
  const Value b = *layer.weights;
  Shape shape;
  if (!matmul.matrices_only) {
    if (a->rank() < 2 || b->rank() < 2) return {};
    shape = site.symbols.Broadcast(Shape(a->shape->begin(), a->shape->end() - 2),
                                   Shape(b->shape->begin(), b->shape->end() - 2));
  }
  shape.push_back(a->dim(matmul.transpose_a ? -1 : -2));
  shape.push_back(b->dim(matmul.transpose_b ? -2 : -1));
  return site.Finished(shape, layer.epilogue);
}

}  // namespace

Types Infer(const schema::MatMul& matmul, const Site& site) {
  const auto [a, layer] = OperandsOf(matmul, site.in);
  return {ProductType(matmul, site, a, layer)};
}

bool KeepsExamplesApart(const schema::MatMul& /*matmul*/, const Batched& batched) {
  return batched.Sliced() == 1 || (batched.axis < batched.value->rank() - 2 && batched.AllLineUp());
}

Types Infer(const schema::MatMulGroup& group, const Site& site) {
  Types types;
  const auto [a, layers] = OperandsOf(group.members, site.in);
  for (size_t i = 0; i < layers.size(); ++i)
    types.push_back(ProductType(group.members[i], site, a, layers[i]));
  return types;
}

bool KeepsExamplesApart(const schema::MatMulGroup& /*operation*/, const Batched& /*batched*/) {
  return false;
}

// The gate's result has the shape of the other product, so it enlarges nothing.
Types Infer(const schema::GatedMatMul& both, const Site& site) {
  const auto [a, gate, gated] = OperandsOf(both, site.in);
  return {site.Finished(ProductType(both.gate, site, a, gate).shape, gated.epilogue)};
}

bool KeepsExamplesApart(const schema::GatedMatMul& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::MatMulTop& top, const Site& site) {
  const auto [product, k] = OperandsOf(top, site.in);
  MaybeShape shape = ProductType(top.product, site, product.a, product.layer).shape;
  if (shape) shape->back() = site.CountIn(k);
  return {{DType::kFloat, shape}, {top.dtype, shape}};
}

bool KeepsExamplesApart(const schema::MatMulTop& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
