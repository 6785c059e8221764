// Lists, assertions, and the operations that hold programs. The examples in them are followed by
// the analysis of the whole function, in compiler/batching.cc.
#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::List& list, const Site& site) {
  switch (list.kind) {
    case ListKind::kGetItem: {
      const Values* source = Match(site.in[0], ListKind::kFromTensor);
      if (!source || (*source)[0]->rank() < 1)
        return {{list.element_dtype, site.SizesIn(site.in[2])}};
      const Shape& whole = *(*source)[0]->shape;
      return {{list.element_dtype, Shape(whole.begin() + 1, whole.end())}};
    }
    case ListKind::kStack: {
      MaybeShape shape = site.SizesIn(site.in[1]);
      if (shape) shape->insert(shape->begin(), list.num_elements);
      return {{list.element_dtype, shape}};
    }
    case ListKind::kFromTensor:
    case ListKind::kReserve:
    case ListKind::kSetItem:
      break;
  }
  return {{DType::kList}};
}

Types Infer(const schema::MappedList& /*list*/, const Site& /*site*/) { return {{DType::kList}}; }

// Shapes settle as the body is lowered.
Types Infer(const schema::Loop& /*loop*/, const Site& site) {
  Types types;
  for (const Value first : LoopOperandsOf(site.node).first) types.push_back({first->dtype});
  return types;
}

// A size that only one arm knows differs from the other's, so none leaves its arm.
Types Infer(const schema::Branch& /*branch*/, const Site& site) {
  Types types;
  const BranchOperands operands = BranchOperandsOf(site.node);
  for (int port = 0; port < site.outputs; ++port) {
    const Value one = operands.if_false[port], other = operands.if_true[port];
    Type& type = types.emplace_back(Type{one->dtype});
    if (one->rank() == other->rank()) type.shape = one->shape;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (one->dim(axis) != other->dim(axis)) (*type.shape)[axis] = Dim::Unknown();
    }
  }
  return types;
}

Types Infer(const schema::Assert& /*assertion*/, const Site& /*site*/) {
  return {{DType::kBool, Shape()}};
}

// A recipe is emitted from nodes that were inferred, and the step takes their types.
Types Infer(const schema::Weights& /*weights*/, const Site& site) {
  return {site.node.outputs.begin(), site.node.outputs.end()};
}

bool KeepsExamplesApart(const schema::List& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::MappedList& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Loop& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Weights& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Branch& /*operation*/, const Batched& /*batched*/) {
  return false;
}

bool KeepsExamplesApart(const schema::Assert& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
