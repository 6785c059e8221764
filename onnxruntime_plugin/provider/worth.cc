#include "onnxruntime_plugin/provider/worth.h"

#include <algorithm>
#include <set>

namespace zentf::onnx {
namespace {

using namespace ir;

// A region in the middle of a graph costs a call and a copy of its results, and keeps ONNX Runtime
// from fusing across it. That takes about as long as so many multiply-adds.
constexpr double kLeastProducts = 1 << 18;

// For a size that only the call knows: a batch, a length or an image's side.
constexpr double kGuessedSize = 32;

double ElementsIn(std::span<const Dim> sizes) {
  double elements = 1;
  for (const Dim& dim : sizes)
    elements *= dim.is_constant() ? static_cast<double>(dim.offset) : kGuessedSize;
  return elements;
}

// Of the layers in which our kernels are faster than ONNX Runtime's.
double ProductsOf(const ir::Node& node) {
  if (As<schema::Loop>(node) || As<schema::Recurrent>(node)) return kLeastProducts;
  const double outputs =
      node.outputs.empty() || !node.outputs[0].shape ? 0 : ElementsIn(*node.outputs[0].shape);
  if (const auto* matmul = As<schema::MatMul>(node))
    return outputs * ElementsIn(Shape{node.inputs[0]->dim(matmul->transpose_a ? -2 : -1)});
  if (!As<schema::Conv>(node) && !As<schema::Conv3D>(node) && !As<schema::ConvTranspose>(node) &&
      !As<schema::ConvTranspose3D>(node))
    return 0;
  const std::span<const Dim> filter = node.inputs[1]->shape.value();
  return outputs * ElementsIn(filter.first(filter.size() -
                                           (Is(node, schema::Conv::Kind::kDepthwise) ? 2 : 1)));
}

}  // namespace

// A whole graph splits nothing, so there any layer will do, or two ops that we fuse.
bool IsWorthTaking(compiler::Graph& region, const Values& results, bool is_whole_graph) {
  double products = 0;
  bool has_layer = false;
  std::set<std::string_view> arithmetic;
  for (const ir::Node* node : region.PostOrder(results, [](const ir::Node&) { return false; })) {
    if (!node->operation) continue;
    const schema::Work work = TraitsOf(*node->operation).work;
    const bool looks_up =
        Is(*node, LayoutKind::kGather) && node->inputs[0].node->origin == Origin::kWeights;
    products += ProductsOf(*node);
    has_layer |= work == schema::Work::kLayer;
    if (work == schema::Work::kArithmetic || looks_up) arithmetic.insert(node->name);
  }
  return products >= kLeastProducts || (is_whole_graph && (has_layer || arithmetic.size() >= 2));
}

}  // namespace zentf::onnx
