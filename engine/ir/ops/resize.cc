#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

Shape ImagesOfSize(const Site& site, const Dim& count, Value size) {
  Shape sides = site.SizesIn(size).value_or(Shape());
  if (sides.size() != 2) sides.assign(2, Dim::Unknown());
  return {count, sides[0], sides[1], site.in[0]->dim(3)};
}

}  // namespace

Types Infer(const schema::Resize& resize, const Site& site) {
  return {site.Finished(ImagesOfSize(site, site.in[0]->dim(0), site.in[1]), resize.epilogue, 2)};
}

bool KeepsExamplesApart(const schema::Resize& /*resize*/, const Batched& batched) {
  return batched.axis == 0 && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Resample& resample, const Site& site) {
  return {site.Finished(ImagesOfSize(site, site.in[0]->dim(0), site.in[1]), resample.epilogue,
                        resample.operands())};
}

bool KeepsExamplesApart(const schema::Resample& /*resample*/, const Batched& batched) {
  return batched.axis == 0 && batched.OnlyFirstIsSliced();
}

Types Infer(const schema::Crop& crop, const Site& site) {
  return {site.Finished(ImagesOfSize(site, site.in[1]->dim(0), site.in[3]), crop.epilogue, 4)};
}

// A box names its image by its place in the whole batch.
bool KeepsExamplesApart(const schema::Crop& /*crop*/, const Batched& /*batched*/) { return false; }

}  // namespace zentf::ir
