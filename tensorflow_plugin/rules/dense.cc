// Brings every spelling of a dense layer to MatMul(x, weights), with x of any rank.
#include <algorithm>

#include "tensorflow_plugin/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

bool TransposesMatrices(const Node& node) {
  std::optional<Axes> axes = PermutationOf(node);
  if (!axes || axes->size() < 2) return false;
  std::swap(axes->back(), (*axes)[axes->size() - 2]);
  return std::is_sorted(axes->begin(), axes->end());
}

// Whether leading axes of size 1 are all that keeps b from being a matrix.
bool HasUnitBatch(Value a, Value b) {
  return b->rank() > 2 && a->rank() >= b->rank() &&
         std::all_of(b->shape->begin(), b->shape->end() - 2, [](Dim dim) { return dim == 1; });
}

}  // namespace

Value SimplifyProduct(Builder& builder, Node& node) {
  const auto* old = As<schema::MatMul>(node);
  if (!old || node.owns_dims) return {};
  schema::MatMul matmul = *old;
  Value a = node.inputs[0];
  Value b = node.inputs[1];
  if (matmul.matrices_only && (a->rank() != 2 || b->rank() != 2)) return {};
  matmul.matrices_only = false;

  if (!matmul.same_batch && HasUnitBatch(a, b)) b = builder.Reshape(b, {b->dim(-2), b->dim(-1)});
  for (auto [operand, transposed] :
       {std::tie(a, matmul.transpose_a), std::tie(b, matmul.transpose_b)}) {
    if (!TransposesMatrices(*operand.node)) continue;
    operand = operand.node->inputs[0];
    transposed = !transposed;
  }
  // MatMul(View(x), w) -> View(MatMul(x, w)), as in tensordot
  bool viewed = false;
  if (!matmul.transpose_a && b->rank() == 2 && a->rank() >= 2 && IsView(builder, *a.node)) {
    const Value source = a.node->inputs[0];
    viewed = source->rank() >= 2 && source->dim(-1) == a->dim(-1);
    if (viewed) a = source;
  }
  if (node.inputs == Values{a, b}) return {};
  const Value product = builder.Add(matmul, {a, b});
  return viewed ? builder.Reshape(product, *node.outputs[0].shape) : product;
}

// Transpose(MatMul(a, b)) -> MatMul(Transpose(b), Transpose(a))
Value TransposeProduct(Builder& builder, Node& node) {
  if (!TransposesMatrices(node) || !SoleUser(node.inputs[0])) return {};
  const Node& product = *node.inputs[0].node;
  const auto* old = As<schema::MatMul>(product);
  if (!old || IsFixed(product.inputs[1])) return {};
  schema::MatMul matmul = *old;
  matmul.transpose_a = !old->transpose_b;
  matmul.transpose_b = !old->transpose_a;
  builder.SetContext(product.name, node.scope);
  return builder.Add(matmul, {product.inputs[1], product.inputs[0]});
}

// Products of one input with several weights run as one step.
Value GroupProducts(Builder& builder, Node& node) {
  constexpr size_t kMaxMembers = 8;
  constexpr size_t kMaxReaders = 64;
  // An input that is computed from the data could be another member's result.
  const auto can_join = [&](const Node& other) {
    const auto* matmul = As<schema::MatMul>(other);
    return matmul && !matmul->transpose_a && other.scope == node.scope &&
           other.inputs[0] == node.inputs[0] && other.inputs[1]->rank() == 2 &&
           std::all_of(other.inputs.begin() + 1, other.inputs.end(), IsFixed);
  };
  if (!can_join(node) || IsFixed(node.inputs[0]) || node.inputs[0]->users.size() > kMaxReaders) {
    return {};
  }
  schema::MatMulGroup group;
  Values inputs = {node.inputs[0]};
  Values outputs;
  for (Node* member : node.inputs[0]->users) {
    if (!can_join(*member) || outputs.size() == kMaxMembers) continue;
    group.members.push_back(*As<schema::MatMul>(*member));
    inputs.insert(inputs.end(), member->inputs.begin() + 1, member->inputs.end());
    outputs.push_back(member->output());
  }
  if (outputs.size() < 2) return {};
  Node& fused = builder.AddLike(group, inputs, outputs);
  for (int port = 0; port < std::ssize(outputs); ++port) {
    builder.Replace(outputs[port], fused.output(port));
  }
  return {};
}

}  // namespace zentf::rules
