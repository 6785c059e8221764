// Lists, and the operations that hold programs. The examples in them are followed by the analysis
// of the whole function, in pass/batching.cc.
#include "tensorflow_plugin/ir/ops.h"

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

// Its inputs start with the first state. Shapes settle as the body is lowered.
Types Infer(const schema::Loop& /*loop*/, const Site& site) {
  Types types;
  for (const Value first : site.in.first(site.outputs)) types.push_back({first->dtype});
  return types;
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

}  // namespace zentf::ir
