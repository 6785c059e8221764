#include "engine/compose/activations.h"

#include <numbers>

namespace zentf::compose {
namespace {

using namespace ir;
using enum Opcode;

// Shorthands that keep a formula on one line.
struct Arithmetic {
  Value Of(Opcode opcode, Value a) const { return builder.Apply(opcode, {a}); }
  Value Of(Opcode opcode, Value a, Value b) const { return builder.Apply(opcode, {a, b}); }
  Value Of(Opcode opcode, Value a, float b) const { return Of(opcode, a, builder.Scalar(b)); }

  Builder& builder;
};

}  // namespace

Value Ceil(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return f.Of(kNeg, f.Of(kFloor, f.Of(kNeg, x)));
}

Value Tan(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return builder.Apply(kDiv, {f.Of(kSin, x), f.Of(kCos, x)});
}

Value Sign(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  const Value size = f.Of(kAbs, x);  // A zero or a NaN, where it is chosen.
  const Value rest = builder.Apply(kSelect, {f.Of(kLess, x, 0), builder.Scalar(-1), size});
  return builder.Apply(kSelect, {f.Of(kLess, builder.Scalar(0), x), builder.Scalar(1), rest});
}

Value Reciprocal(Builder& builder, Value x) { return builder.Apply(kDiv, {builder.Scalar(1), x}); }

Value Selu(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return f.Of(kMul, f.Of(kLeakyRelu, f.Of(kElu, x), 1.67326324F), 1.05070099F);
}

Value Softsign(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return f.Of(kDiv, x, f.Of(kAdd, f.Of(kAbs, x), 1));
}

Value Mish(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return f.Of(kMul, x, f.Of(kTanh, f.Of(kSoftplus, x)));
}

Value HardSwish(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  return f.Of(kMul, x, f.Of(kMul, f.Of(kRelu6, f.Of(kAdd, x, 3)), 1.0F / 6));
}

Value Gelu(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  return f.Of(kMul, x, f.Of(kMul, f.Of(kErfc, f.Of(kMul, x, -kRootHalf)), 0.5F));
}

Value GeluByTanh(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Value cubic = f.Of(kMul, x, f.Of(kAdd, f.Of(kMul, f.Of(kSquare, x), 0.044715F), 1));
  return f.Of(kMul, x, f.Of(kSigmoid, f.Of(kMul, cubic, kSlope)));
}

Value LogSoftmax(Builder& builder, Value x) {
  const Arithmetic f = {builder};
  const auto over_row = [&](schema::Reduce::Kind kind, Value value) {
    return builder.Add(schema::Reduce{kind, -1, 1, true}, {value});
  };
  const Value shifted = f.Of(kSub, x, over_row(schema::Reduce::Kind::kMax, x));
  return f.Of(kSub, shifted, f.Of(kLog, over_row(schema::Reduce::Kind::kSum, f.Of(kExp, shifted))));
}

}  // namespace zentf::compose
