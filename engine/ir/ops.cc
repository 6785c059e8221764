#include "engine/ir/ops.h"

#include <utility>

#include "engine/ir/match.h"

namespace zentf::ir {
namespace {

bool FitsInt32(const Dim& dim) {
  return std::in_range<int32_t>(dim.factor) && std::in_range<int32_t>(dim.offset);
}

// The number of elements, if it is constant and small enough to follow them. Otherwise -1.
int64_t FollowedCount(const Type& type) {
  if (!IsIntegral(type.dtype) || !type.shape) return -1;
  int64_t count = 1;
  for (const Dim& dim : *type.shape) {
    if (!dim.is_constant() || dim.offset < 0 || dim.offset > kMaxFollowedElements) return -1;
    count *= dim.offset;
    if (count > kMaxFollowedElements) return -1;
  }
  return count;
}

}  // namespace

std::optional<std::vector<Dim>> ElementsOf(Value value) {
  if (value->elements) return value->elements;
  const int64_t count = FollowedCount(value.node->outputs[value.port]);
  return count < 0 ? std::nullopt : std::optional(std::vector<Dim>(count, Dim::Unknown()));
}

std::optional<Shape> ShapeIn(Value sizes) {
  return sizes->rank() == 1 ? ElementsOf(sizes) : std::nullopt;
}

std::vector<Type> InferTypes(Symbols& symbols, const Node& node, int outputs) {
  constexpr int kMaxRank = 32;
  const Site site = {symbols, node, node.inputs, outputs};
  Types types = std::visit([&](const auto& each) { return Infer(each, site); }, *node.operation);
  for (Type& type : types) {
    if (type.rank() > kMaxRank && !As<schema::Constant>(node)) type.shape.reset();
    if (!type.elements) continue;
    if (FollowedCount(type) != static_cast<int64_t>(type.elements->size())) {
      type.elements.reset();
    } else if (type.dtype == DType::kInt32 && !As<schema::Constant>(node)) {
      for (Dim& element : *type.elements) {
        if (!FitsInt32(element)) element = Dim::Unknown();
      }
    }
  }
  return types;
}

MaybeShape Site::Broadcast(MaybeShape shape, std::span<const Value> others) const {
  for (const Value other : others) {
    if (!shape || !other->shape) return std::nullopt;
    shape = symbols.Broadcast(*shape, *other->shape);
  }
  return shape;
}

MaybeShape Site::SizesIn(Value sizes) const {
  MaybeShape shape = ShapeIn(sizes);
  if (!shape) return shape;
  for (Dim& dim : *shape) dim = symbols.IsSize(dim) ? dim : Dim::Unknown();
  return shape;
}

int Batched::Sliced() const {
  const Dim wanted = value->dim(axis);
  int sliced = 0;
  for (size_t i = 0; i < roles.size(); ++i) {
    if (Has(i, Role::kShared)) continue;
    if (!Has(i, Role::kExamples)) return 0;
    const Dim size = input(i)->dim(roles[i].axis);
    if (size != wanted && !(is_batch_size(size) && is_batch_size(wanted))) return 0;
    ++sliced;
  }
  return sliced;
}

bool Batched::LinesUp(size_t index) const {
  return Has(index, Role::kShared) ||
         input(index)->rank() - roles[index].axis == value->rank() - axis;
}

bool Batched::AllLineUp() const {
  for (size_t i = 0; i < roles.size(); ++i) {
    if (!LinesUp(i)) return false;
  }
  return Sliced() > 0;
}

bool KeepsExamplesApart(const Batched& batched) {
  return std::visit([&](const auto& each) { return KeepsExamplesApart(each, batched); },
                    *batched.value.node->operation);
}

}  // namespace zentf::ir
