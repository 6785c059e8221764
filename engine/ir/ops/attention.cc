#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

Type PartOf(Value stack, const std::vector<int64_t>& subscript) {
  if (subscript.empty()) return {stack->dtype, stack->shape};
  Shape shape;
  for (int axis = 0; axis < std::ssize(subscript); ++axis) {
    if (subscript[axis] == schema::Attention::kWholeAxis) shape.push_back(stack->dim(axis));
  }
  return {stack->dtype, shape};
}

}  // namespace

Types Infer(const schema::Attention& attention, const Site& site) {
  // [heads..., 1, 1], with each head as often as it is read.
  const auto heads_of = [&](const Type& operand, const Axes& axes, int32_t repeats) {
    Shape heads(axes.size(), 1);
    for (size_t i = 0; i + 2 < axes.size(); ++i) heads[i] = operand.dim(axes[i]);
    if (repeats > 1) heads.end()[-3] = site.symbols.Multiply(heads.end()[-3], repeats);
    return heads;
  };
  const Type k = PartOf(site.in[1], attention.k_subscript);
  const Type v = PartOf(site.in[2], attention.v_subscript);
  Shape scores = heads_of(PartOf(site.in[0], {}), attention.q_axes, 1);
  scores.end()[-2] = site.in[0]->dim(attention.q_axes.end()[-2]);
  scores = site.symbols.Broadcast(scores, heads_of(k, attention.k_axes, attention.kv_repeats));
  scores = site.symbols.Broadcast(scores, heads_of(v, attention.v_axes, attention.kv_repeats));
  MaybeShape mixed =
      site.Broadcast(scores, site.in.subspan(attention.operands(), attention.mask_inputs()));
  if (!mixed || mixed->size() != scores.size()) return {Type()};
  if (attention.packs_queries) {
    mixed->front() = 1;
    mixed->end()[-2] = site.in[0]->dim(1);
  }
  mixed->back() = v.dim(attention.v_axes.back());
  Shape shape;
  for (const int32_t axis : attention.output_axes) shape.push_back((*mixed)[axis]);
  return {{DType::kFloat, shape}};
}

bool KeepsExamplesApart(const schema::Attention& /*operation*/, const Batched& /*batched*/) {
  return false;
}

Types Infer(const schema::Rotary& /*rotary*/, const Site& site) {
  return {{DType::kFloat, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Rotary& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
