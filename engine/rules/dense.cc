// Brings every spelling of a dense layer to MatMul(x, weights), with x of any rank.
#include <algorithm>

#include "engine/ir/cut.h"
#include "engine/rules/rules.h"
#include "engine/schema/operands.h"

namespace zentf::rules {
namespace {

using namespace ir;

bool TransposesMatrices(const Node& node) {
  std::optional<Axes> axes = PermutationOf(node);
  if (!axes || axes->size() < 2) return false;
  std::swap(axes->back(), (*axes)[axes->size() - 2]);
  return std::is_sorted(axes->begin(), axes->end());
}

// Transposing columns to rows moves nothing, and so has become a view.
bool TurnsColumns(Builder& builder, const Node& node) {
  if (!IsView(builder, node)) return false;
  Shape shape = *node.inputs[0]->shape;
  if (shape.size() < 3 || shape.back() != 1 || shape.end()[-2] == 1) return false;
  std::swap(shape.back(), shape.end()[-2]);
  return node.outputs[0].shape == shape;
}

bool MultipliesByWeights(const Node& node) {
  const auto* matmul = As<schema::MatMul>(node);
  return matmul && !matmul->transpose_a && node.inputs[1]->rank() == 2 && IsFixed(node.inputs[1]) &&
         !IsFixed(node.inputs[0]);
}

// Whether the inputs of a group of products depend on its own results. The first is their shared
// one.
bool NeedsAnyOf(Builder& builder, const Values& inputs, const Values& results) {
  const auto comes_before = [&](const Node& node) {
    return &node == inputs[0].node || node.origin != Origin::kData;
  };
  return std::ranges::any_of(builder.PostOrder(inputs, comes_before), [&](const Node* needed) {
    return std::ranges::count(results, needed, &Value::node) > 0;
  });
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
    if (viewed) {
      a = source;
    } else if (a->rank() == 2 && source->rank() > 3 &&
               Same(builder.symbols().Product(std::span(*source->shape).subspan(2)), a->dim(1))) {
      // Attention's heads are joined, but examples and positions stay apart, as in the other
      // layers.
      viewed = true;
      a = builder.Reshape(source, {source->dim(0), source->dim(1), a->dim(1)});
    }
  }
  if (node.inputs == Values{a, b}) return {};
  const Value product = builder.Add(matmul, {a, b});
  return viewed ? builder.Reshape(product, *node.outputs[0].shape) : product;
}

// Transpose(MatMul(a, b)) -> MatMul(Transpose(b), Transpose(a))
Value TransposeProduct(Builder& builder, Node& node) {
  if (!(TransposesMatrices(node) || TurnsColumns(builder, node)) || !SoleUser(node.inputs[0]))
    return {};
  const Node& product = *node.inputs[0].node;
  const auto* old = As<schema::MatMul>(product);
  if (!old || IsFixed(product.inputs[1])) return {};
  schema::MatMul matmul = *old;
  matmul.transpose_a = !old->transpose_b;
  matmul.transpose_b = !old->transpose_a;
  builder.SetContext(product.name, node.scope);
  return builder.Add(matmul, {product.inputs[1], product.inputs[0]});
}

// MatMul(x, w)[:, -1] -> MatMul(x[:, -1], w), as when only a prompt's last scores are wanted
Value CutBeforeProduct(Builder& builder, Node& node) {
  const std::optional<Cut> cut =
      As<schema::StridedSlice>(node) ? CutOf(builder, node.output()) : std::nullopt;
  if (!cut || !SoleUser(cut->source) || !MultipliesByWeights(*cut->source.node)) return {};
  const Node& product = *cut->source.node;
  const int rank = cut->source->rank();
  // The subscript must not bound the last axis, whose size changes.
  const auto* masks = As<schema::StridedSlice>(node);
  const bool names_last = masks->ellipsis_mask != 0 || node.inputs[1]->dim(0) == rank;
  const int64_t last = int64_t{1} << (node.inputs[1]->dim(0).offset - 1);
  const bool open =
      !names_last || ((masks->ellipsis_mask | (masks->begin_mask & masks->end_mask)) & last) != 0;
  if (!open || cut->axis == rank - 1 || node.outputs[0].rank() < 2 ||
      product.inputs[0]->rank() != rank || product.scope != node.scope) {
    return {};
  }
  Values inputs = node.inputs;
  inputs[0] = product.inputs[0];
  const Value rows = builder.Add(*node.operation, inputs);
  builder.SetContext(product.name, node.scope);
  return builder.Add(*product.operation, {rows, product.inputs[1]});
}

// f(MatMul(x, w), g(MatMul(x, v))) -> GatedMatMul
Value FuseGate(Builder& builder, Node& node) {
  if (!MultipliesByWeights(node)) return {};
  const auto is_gate = [&](Value input) {
    const Node& other = *input.node;
    return MultipliesByWeights(other) && SoleUser(input) && other.scope == node.scope &&
           other.inputs[0] == node.inputs[0] && SameShape(other.inputs[1], node.inputs[1]) &&
           As<schema::MatMul>(other)->transpose_b == As<schema::MatMul>(node)->transpose_b &&
           SameShape(input, node.output());
  };
  Values own = node.inputs;
  auto gated = OperandsOf(*As<schema::MatMul>(node), std::span(own)).layer;
  const auto found = std::ranges::find_if(gated.epilogue, is_gate);
  if (found == gated.epilogue.end()) return {};
  const Node& gate = *found->node;
  schema::GatedMatMul both = {*As<schema::MatMul>(gate), *As<schema::MatMul>(node)};
  // The gate's result changes places with the epilogue's last input, and then leaves the list.
  const Operand was = Operand::Input(static_cast<int>(found - gated.epilogue.begin()) + 1);
  const Operand last = Operand::Input(static_cast<int>(gated.epilogue.size()));
  for (Instruction& instruction : both.gated.epilogue) {
    for (Operand& operand : instruction.operands)
      operand = operand == was ? last : operand == last ? was : operand;
  }
  *found = gated.epilogue.back();
  gated.epilogue = gated.epilogue.first(gated.epilogue.size() - 1);
  Values inputs = gate.inputs;
  gated.AppendTo(inputs);
  return builder.AddLike(both, inputs, {node.output()}).output();
}

// TopK(MatMul(x, w)) -> MatMulTop(x, w)
Value FuseTop(Builder& builder, Node& node) {
  const auto* top = As<schema::TopK>(node);
  if (!top || !top->sorted || !SoleUser(node.inputs[0])) return {};
  const Node& product = *node.inputs[0].node;
  if (!MultipliesByWeights(product) || product.scope != node.scope) return {};
  Values inputs = product.inputs;
  inputs.push_back(node.inputs[1]);
  builder.SetContext(product.name, node.scope);
  Node& fused = builder.AddLike(schema::MatMulTop{*As<schema::MatMul>(product), top->dtype}, inputs,
                                {node.output(0), node.output(1)});
  builder.Replace(node.output(1), fused.output(1));
  return fused.output(0);
}

// Products of one input with several weights run as one step.
Value GroupProducts(Builder& builder, Node& node) {
  constexpr size_t kMaxMembers = 8;
  constexpr size_t kMaxReaders = 64;
  // Of data, a member's epilogue may read only something as small as a dynamic quantisation's
  // scale.
  const auto is_ready = [](Value input) {
    return IsFixed(input) || input->rank() == 0 || input->rank() == 1;
  };
  const auto can_join = [&](const Node& other) {
    const auto* matmul = As<schema::MatMul>(other);
    return matmul && !matmul->transpose_a && other.scope == node.scope &&
           other.inputs[0] == node.inputs[0] && other.inputs[1]->rank() == 2 &&
           IsFixed(other.inputs[1]) &&
           std::all_of(other.inputs.begin() + 2, other.inputs.end(), is_ready);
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
    OperandsOf(group.members.back(), std::span(member->inputs)).layer.AppendTo(inputs);
    outputs.push_back(member->output());
  }
  if (outputs.size() < 2 || NeedsAnyOf(builder, inputs, outputs)) return {};
  Node& fused = builder.AddLike(group, inputs, outputs);
  for (int port = 0; port < std::ssize(outputs); ++port) {
    builder.Replace(outputs[port], fused.output(port));
  }
  return {};
}

}  // namespace zentf::rules
