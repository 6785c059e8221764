#include "engine/compose/rounding.h"

namespace zentf::compose {

using namespace ir;

Value Unrounded(Value value) {
  if (!IsNarrowFloat(value->dtype) || !As<schema::Cast>(value)) return {};
  const Value wide = value.node->inputs[0];
  return wide->dtype == DType::kFloat && wide.node->origin != Origin::kWeights ? wide : Value();
}

Value Widen(Builder& builder, Value value) {
  if (!IsNarrowFloat(value->dtype)) return value;
  const Value wide = Unrounded(value);
  return wide ? wide : builder.Cast(value, DType::kFloat);
}

Value Narrow(Builder& builder, Value value, DType dtype) {
  return value->dtype == DType::kFloat ? builder.Cast(value, dtype) : value;
}

Value WidenRounded(Builder& builder, Value value) {
  const Opcode round =
      value->dtype == DType::kHalf ? Opcode::kRoundToFloat16 : Opcode::kRoundToBFloat16;
  const Value wide = Widen(builder, value);
  return Unrounded(value) && !Is(*wide.node, round) ? builder.Apply(round, {wide}) : wide;
}

Value WidenUnlessWeight(Builder& builder, Value value) {
  return value.node->origin == Origin::kWeights ? value : Widen(builder, value);
}

}  // namespace zentf::compose
