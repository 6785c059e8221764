#include <algorithm>

#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::Suppress& suppress, const Site& site) {
  const Shape taken = {suppress.pads ? site.CountIn(site.in[2]) : Dim::Unknown()};
  return {{DType::kInt32, taken}, {DType::kFloat, taken}, {DType::kInt32, Shape()}};
}

bool KeepsExamplesApart(const schema::Suppress& /*suppress*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::SuppressByClass& suppress, const Site& site) {
  const Dim images = site.in[1]->dim(0);
  Dim room = site.CountIn(site.in[3]);
  if (suppress.pads_per_class) {
    const Dim of_classes = site.symbols.Multiply(site.CountIn(site.in[2]), site.in[1]->dim(2));
    room = room.is_constant() && of_classes.is_constant() ? std::min(room.offset, of_classes.offset)
                                                          : Dim::Unknown();
  }
  return {{DType::kFloat, Shape{images, room, 4}},
          {DType::kFloat, Shape{images, room}},
          {DType::kFloat, Shape{images, room}},
          {DType::kInt32, Shape{images}}};
}

bool KeepsExamplesApart(const schema::SuppressByClass& /*suppress*/, const Batched& batched) {
  const Role images = {Role::kExamples, 0};
  return batched.axis == 0 && batched.Sliced() == 2 && batched.roles[0] == images &&
         batched.roles[1] == images;
}

}  // namespace zentf::ir
