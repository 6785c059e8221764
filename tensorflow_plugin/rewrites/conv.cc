// Padding before windows, and runs of convolutions around a depthwise one.
#include <algorithm>

#include "tensorflow_plugin/rewrites/rules.h"

namespace zentf::rewrites {
namespace {

using namespace graph;  // NOLINT(google-build-using-namespace)

const schema::Conv* OrdinaryConv(const Node* node) {
  const auto* conv = node ? As<schema::Conv>(*node) : nullptr;
  return conv && conv->kind == schema::Conv::Kind::kOrdinary ? conv : nullptr;
}

bool IsPointwise(const Node* node) {
  const schema::Conv* conv = OrdinaryConv(node);
  const schema::Window plain;
  return conv && node->inputs[1]->dim(0) == 1 && node->inputs[1]->dim(1) == 1 &&
         conv->window.strides == plain.strides && conv->window.pads == plain.pads;
}

}  // namespace

// Conv(Pad(x)) -> Conv(x), and likewise for pooling. Conv1D has a view between the two.
Value FoldPad(Builder& builder, Node& node) {
  if (!As<schema::Conv>(node) && !As<schema::Pool>(node)) return {};
  const Value image = node.inputs[0];
  const std::optional<Axes> view = UnitViewAxes(builder, *image.node);
  const Axes axes = view.value_or(IdentityPermutation(4));
  const Values* pad = Match(view ? image.node->inputs[0] : image, LayoutKind::kPad);
  auto amounts = pad ? IntegersOf((*pad)[1]) : std::nullopt;
  if (!amounts || axes.size() != 4 ||
      (view ? std::ssize(*amounts) != 2 * int64_t{(*pad)[0]->rank()} : amounts->size() != 8)) {
    return {};
  }

  schema::Operation operation = *node.operation;
  auto* conv = std::get_if<schema::Conv>(&operation);
  schema::Window& window = conv ? conv->window : std::get<schema::Pool>(operation).window;
  for (size_t i = 0; i < window.pads.size(); ++i) {
    const int32_t axis = axes[1 + i / 2];
    if (axis < 0) continue;
    const int64_t amount = std::exchange((*amounts)[2 * size_t{1} * axis + i % 2], 0);
    if (amount < 0 || amount > 1 << 20) return {};
    window.pads[i] += amount;
  }
  if (std::count(amounts->begin(), amounts->end(), 0) != std::ssize(*amounts)) return {};

  Values inputs = node.inputs;
  inputs[0] = (*pad)[0];
  if (view) {
    Shape shape;
    for (const int32_t axis : axes) shape.push_back(axis < 0 ? 1 : inputs[0]->dim(axis));
    inputs[0] = builder.Reshape(inputs[0], shape);
  }
  return builder.Add(operation, inputs);
}

// Conv -> depthwise -> 1x1 Conv, or two of them -> ConvChain
Value ChainConvs(Builder& builder, Node& node) {
  const auto* depthwise = As<schema::Conv>(node);
  if (!depthwise || depthwise->kind != schema::Conv::Kind::kDepthwise) return {};
  std::vector<Node*> stages = {&node};
  Node* before = node.inputs[0].node;
  Node* after = SoleUser(node.output());
  if (OrdinaryConv(before) && SoleUser(node.inputs[0]) && before->scope == node.scope) {
    stages.insert(stages.begin(), before);
  }
  if (IsPointwise(after) && after->inputs[0] == node.output() && after->scope == node.scope) {
    stages.push_back(after);
  }
  if (stages.size() < 2) return {};
  schema::ConvChain chain;
  Values inputs = {stages[0]->inputs[0]};
  for (const Node* stage : stages) {
    chain.stages.push_back(*As<schema::Conv>(*stage));
    inputs.insert(inputs.end(), stage->inputs.begin() + 1, stage->inputs.end());
  }
  const Value end = stages.back()->output();
  builder.Replace(end, builder.AddLike(chain, inputs, {end}).output());
  return {};
}

}  // namespace zentf::rewrites
