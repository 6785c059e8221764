#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// A row of that width for each bag.
Type RowsFor(const schema::Tally& tally, const Site& site, const Dim& width) {
  using enum schema::Tally::Bags;
  MaybeShape shape = site.in[0]->shape;
  if (tally.bags == kRagged) shape = Shape{site.symbols.Add(site.in[2]->dim(0), -1)};
  if (!shape || (tally.bags == kLastAxis && shape->empty())) return {};
  if (tally.bags == kLastAxis) shape->pop_back();
  shape->push_back(width);
  return {DType::kFloat, shape};
}

}  // namespace

Types Infer(const schema::Bucketize& /*bucketize*/, const Site& site) {
  return {{DType::kInt32, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Bucketize& /*bucketize*/, const Batched& batched) {
  return batched.AllLineUp();
}

Types Infer(const schema::Tally& tally, const Site& site) {
  return {RowsFor(tally, site, site.CountIn(site.in[1]))};
}

bool KeepsExamplesApart(const schema::Tally& tally, const Batched& batched) {
  return tally.bags != schema::Tally::Bags::kRagged && batched.axis < batched.value->rank() - 1 &&
         batched.OnlyFirstIsSliced();
}

Types Infer(const schema::TallyProduct& product, const Site& site) {
  return {RowsFor(product.tally, site, site.in[site.in.size() - 2]->dim(1))};
}

bool KeepsExamplesApart(const schema::TallyProduct& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
