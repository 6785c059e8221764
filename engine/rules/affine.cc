#include "engine/rules/affine.h"

namespace zentf::rules {
namespace {

using namespace ir;
using enum Opcode;

constexpr int kMaxMoves = 6;

std::optional<Affine> MatchUnscaled(Value floats) {
  const Values* difference = Match(floats, kSub);
  const Value codes = BytesBehind(difference ? (*difference)[0] : floats);
  if (!codes) return std::nullopt;
  return Affine{codes, {}, difference ? (*difference)[1] : Value()};
}

std::optional<Affine> MatchMoved(Builder& builder, Value floats, int moves) {
  const Node& node = *floats.node;
  const std::optional<Axes> axes = PermutationOf(node);
  if (moves == kMaxMoves || !(axes || IsView(builder, node))) {
    std::optional<Affine> affine = MatchScaled(floats);
    if (!affine) affine = MatchUnscaled(floats);
    return affine && SameShape(affine->codes, floats) ? affine : std::nullopt;
  }
  std::optional<Affine> affine = MatchMoved(builder, node.inputs[0], moves + 1);
  if (!affine) return affine;
  for (Value* part : {&affine->codes, &affine->scales, &affine->zeros}) {
    if (!*part || (*part)->rank() == 0) continue;
    const Value whole = builder.BroadcastTo(*part, *node.inputs[0]->shape);
    *part = axes ? builder.Transpose(whole, *axes) : builder.Reshape(whole, *floats->shape);
  }
  return affine;
}

}  // namespace

Value BytesBehind(Value value) {
  while (Is(*value.node, kCopy) || Is(*value.node, kRoundToBFloat16) ||
         Is(*value.node, kRoundToFloat16) ||
         (As<schema::Cast>(value) && IsFloating(value->dtype))) {
    value = value.node->inputs[0];
  }
  return IsByte(value->dtype) ? value : Value();
}

std::optional<Affine> MatchScaled(Value floats) {
  const bool divides = Is(*floats.node, kDiv);
  for (int side = 0; side < (divides ? 1 : Is(*floats.node, kMul) ? 2 : 0); ++side) {
    if (std::optional<Affine> affine = MatchUnscaled(floats.node->inputs[side])) {
      affine->scales = floats.node->inputs[1 - side];
      affine->divides = divides;
      return affine;
    }
  }
  return std::nullopt;
}

std::optional<Affine> MatchAffine(Builder& builder, Value floats) {
  return MatchMoved(builder, floats, 0);
}

}  // namespace zentf::rules
