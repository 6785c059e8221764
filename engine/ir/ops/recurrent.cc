#include "engine/ir/ops.h"

namespace zentf::ir {

Types Infer(const schema::Recurrent& recurrent, const Site& site) {
  const Value x = site.in[0], weights = site.in[1];
  Types types(1 + recurrent.cell.states(),
              {DType::kFloat, Shape{weights->dim(0), x->dim(1), weights->dim(2)}});
  types[0].shape->insert(types[0].shape->begin(), x->dim(0));
  return types;
}

bool KeepsExamplesApart(const schema::Recurrent& /*recurrent*/, const Batched& batched) {
  const auto has_examples = [&](size_t input, int axis) {
    return batched.roles[input] == Role{Role::kExamples, axis};
  };
  bool apart = batched.axis == batched.value->rank() - 2 && has_examples(0, 1) &&
               batched.Has(1, Role::kShared) && batched.Has(2, Role::kShared) && has_examples(3, 0);
  for (size_t state = schema::Recurrent::kFirstState; state < batched.roles.size(); ++state)
    apart = apart && has_examples(state, 1);
  return apart;
}

}  // namespace zentf::ir
