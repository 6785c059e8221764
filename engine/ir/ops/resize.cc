#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::Resize& resize, const Site& site) {
  Shape size = site.SizesIn(site.in[1]).value_or(Shape());
  if (size.size() != 2) size.assign(2, Dim::Unknown());
  const Shape shape = {site.in[0]->dim(0), size[0], size[1], site.in[0]->dim(3)};
  return {site.Finished(shape, resize.epilogue, 2)};
}

bool KeepsExamplesApart(const schema::Resize& /*resize*/, const Batched& batched) {
  return batched.axis == 0 && batched.OnlyFirstIsSliced();
}

}  // namespace zentf::ir
