// Dense layers in fewer bits.
#include "engine/rules/affine.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using enum Opcode;

const schema::MatMul* DenseLayer(const Node& node) {
  const auto* matmul = As<schema::MatMul>(node);
  const bool fits = matmul && !matmul->transpose_a && node.inputs[1]->rank() == 2 &&
                    node.inputs[1]->dtype != DType::kPacked && IsFixed(node.inputs[1]);
  return fits ? matmul : nullptr;
}

// The floats whose cast to int8 gives `a`, or null.
Value BeforeCast(Builder& builder, Value a) {
  const std::optional<Affine> affine = MatchAffine(builder, a);
  if (!affine || affine->scales || affine->zeros || affine->codes->dtype != DType::kInt8) return {};
  Value codes = affine->codes;
  while (IsView(builder, *codes.node)) codes = codes.node->inputs[0];
  const bool from_floats = As<schema::Cast>(codes) && codes.node->inputs[0]->dtype == DType::kFloat;
  return from_floats ? builder.Reshape(codes.node->inputs[0], *a->shape) : a;
}

// The weights by which a norm scaled the last axis of `value`, or null.
Value GainBehind(Builder& builder, Value value) {
  const Dim depth = value->dim(-1);
  Value gain;
  for (int step = 0; step < 12 && value->dim(-1) == depth; ++step) {
    const Node& node = *value.node;
    if (As<schema::Norm>(node)) return gain;
    const bool scales = Is(node, kMul);
    if (scales || Is(node, kAdd) || Is(node, kBiasAdd)) {
      const int side = IsFixed(node.inputs[0]) ? 0 : 1;
      const Value factor = node.inputs[side];
      if (!IsFixed(factor)) break;
      if (scales && factor->shape && Same(builder.symbols().Product(*factor->shape), depth))
        gain = factor;
      value = node.inputs[1 - side];
    } else if (IsView(builder, node) || As<schema::StridedSlice>(node) ||
               Is(node, LayoutKind::kSlice)) {
      value = node.inputs[0];
    } else {
      break;
    }
  }
  return {};
}

}  // namespace

// MatMul(x, (codes - zeros) * scales) -> MatMul(x, PackCodes(codes, scales, zeros))
Value KeepQuantisedWeights(Builder& builder, Node& node) {
  const schema::MatMul* old = DenseLayer(node);
  const std::optional<Affine> weights = old ? MatchAffine(builder, node.inputs[1]) : std::nullopt;
  if (!weights) return {};
  const Value packed =
      builder.Add(schema::PackCodes{old->transpose_b, weights->divides},
                  {weights->codes, weights->scales ? weights->scales : builder.Scalar(1),
                   weights->zeros ? weights->zeros : builder.Scalar(0)});
  if (!IsFixed(packed)) return {};
  schema::MatMul matmul = *old;
  matmul.transpose_b = false;
  const Dim depth = packed->dim(0), columns = packed->dim(1);
  matmul.precision.integers &= depth.is_constant() && columns.is_constant() &&
                               DenseSizeOf(depth.offset, columns.offset) == DenseSize::kLarge;
  const Value uncast = BeforeCast(builder, node.inputs[0]);
  if (uncast) matmul.rows = RowValues::kCast;
  return builder.Add(matmul, {uncast ? uncast : node.inputs[0], packed});
}

// The last norm of a language model leaves a few channels hundreds of times as large as the rest,
// and those multiply the weights' rounding errors. Moving its gain from the activations into the
// weights evens them out, so that a vocabulary's layer can do with 8 bits.
Value BalanceVocabulary(Builder& builder, Node& node) {
  const schema::MatMul* old = DenseLayer(node);
  if (!old) return {};
  const Scheme asked = old->precision.AskedScheme();
  const Value b = node.inputs[1];
  const Dim depth = b->dim(old->transpose_b ? 1 : 0), columns = b->dim(old->transpose_b ? 0 : 1);
  if (!IsInteger(asked.weights) || !depth.is_constant() || !columns.is_constant() ||
      DenseSizeOf(depth.offset, columns.offset) != DenseSize::kVocabulary ||
      depth.offset > kMostRotatedDepth || node.inputs[0]->dim(-1) != depth) {
    return {};
  }
  const Value gain = GainBehind(builder, node.inputs[0]);
  if (!gain) return {};
  const Value sizes = builder.Apply(kAbs, {builder.Reshape(gain, {depth})});
  const Value usual = builder.Add(schema::Reduce{schema::Reduce::Kind::kMean, -1}, {sizes});
  const Value least = builder.Apply(kMax, {usual, builder.Scalar(1e-10F)});
  const Value balance =
      builder.Apply(kMax, {builder.Apply(kDiv, {sizes, least}), builder.Scalar(1)});
  const Value scaled =
      builder.Apply(kMul, {b, old->transpose_b ? balance : builder.Reshape(balance, {depth, 1})});
  const Value packed = builder.Add(
      schema::Compress{old->transpose_b, {WeightFormat::kInt8, asked.rotated}}, {scaled});
  if (!IsFixed(packed)) return {};
  schema::MatMul matmul = *old;
  matmul.transpose_b = false;
  return builder.Add(matmul, {builder.Apply(kDiv, {node.inputs[0], balance}), packed});
}

}  // namespace zentf::rules
