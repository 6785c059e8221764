// What joins a depthwise convolution: the convolutions around it, and the mean of its result.
#include "engine/rules/rules.h"
#include "engine/schema/operands.h"

namespace zentf::rules {

using namespace ir;

// Conv -> depthwise -> 1x1 Conv, or two of them -> ConvChain
Value ChainConvs(Builder& builder, Node& node) {
  const auto reads_floats = [](const Node& conv) { return conv.inputs[0]->dtype == DType::kFloat; };
  if (!Is(node, schema::Conv::Kind::kDepthwise) || !reads_floats(node)) return {};
  std::vector<Node*> stages = {&node};
  Node* before = node.inputs[0].node;
  Node* after = SoleUser(node.output());
  if (Is(*before, schema::Conv::Kind::kOrdinary) && reads_floats(*before) &&
      SoleUser(node.inputs[0]) && before->scope == node.scope) {
    stages.insert(stages.begin(), before);
  }
  if (after && IsPointwise(*after) && after->inputs[0] == node.output() &&
      after->scope == node.scope) {
    stages.push_back(after);
  }
  if (stages.size() < 2) return {};
  schema::ConvChain chain;
  Values inputs = {stages[0]->inputs[0]};
  for (const Node* stage : stages) {
    chain.stages.push_back(*As<schema::Conv>(*stage));
    OperandsOf(chain.stages.back(), std::span(stage->inputs)).layer.AppendTo(inputs);
  }
  const Value end = stages.back()->output();
  builder.Replace(end, builder.AddLike(chain, inputs, {end}).output());
  return {};
}

// Mean(depthwise) over height and width -> Mean of the row means that it gives on the way
Value FuseRowMeans(Builder& builder, Node& node) {
  const auto* reduce = As<schema::Reduce>(node);
  if (!reduce || reduce->kind != schema::Reduce::Kind::kMean || reduce->first_axis != -3 ||
      reduce->axes != 2) {
    return {};
  }
  const Value image = node.inputs[0];
  const Node& maker = *image.node;
  if ((!As<schema::Conv>(maker) && !As<schema::ConvChain>(maker)) || maker.outputs.size() != 1 ||
      maker.scope != node.scope) {
    return {};
  }
  schema::Operation operation = *maker.operation;
  auto* chain = std::get_if<schema::ConvChain>(&operation);
  schema::Conv& last = chain ? chain->stages.back() : std::get<schema::Conv>(operation);
  if (last.kind != schema::Conv::Kind::kDepthwise) return {};
  last.row_means = true;
  const Value rows = builder.Add(schema::Reduce{reduce->kind, -2, 1, true}, {image});
  builder.SetInput(node, 0, rows);
  builder.SetContext(maker.name, maker.scope);
  Node& fused = builder.AddLike(std::move(operation), maker.inputs, {image, rows});
  builder.Replace(rows, fused.output(1));
  builder.Replace(image, fused.output(0));
  return {};
}

}  // namespace zentf::rules
