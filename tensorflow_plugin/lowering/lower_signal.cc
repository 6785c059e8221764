// Real FFTs, and the complex arithmetic around them.
//
// Each op is lowered to work on the real and the imaginary parts, and joins them at its end. The
// next op steps over that join, so a complex tensor is built only where the host reads one.
#include <algorithm>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;
using enum Opcode;

struct Parts {
  Value real, imaginary;
};

Parts PartsOf(Builder& builder, Value complex) {
  Need(complex->dtype == DType::kComplex, kUnhandledType);
  const Values parts = As<schema::ToComplex>(complex)
                           ? complex.node->inputs
                           : OutputsOf(builder.Add(schema::FromComplex(), {complex}, 2));
  return {parts[0], parts[1]};
}

Parts PartsOf(Call& call, size_t input) { return PartsOf(call.builder, call.inputs[input]); }

Values Join(Call& call, Value real, Value imaginary) {
  return {call.builder.Add(schema::ToComplex(), {real, imaginary})};
}

// Either part may be the smaller. A Select that always takes one still broadcasts against both.
Values Broadcasting(Call& call, Value real, Value imaginary) {
  Need(real->dtype == DType::kFloat && imaginary->dtype == DType::kFloat, kUnhandledType);
  Builder& builder = call.builder;
  if (SameShape(real, imaginary)) return Join(call, real, imaginary);
  return Join(call, builder.Apply(kSelect, {builder.Scalar(1), real, imaginary}),
              builder.Apply(kSelect, {builder.Scalar(1), imaginary, real}));
}

Values Complex(Call& call) { return Broadcasting(call, call.inputs[0], call.inputs[1]); }
Values Real(Call& call) { return {PartsOf(call, 0).real}; }
Values Imaginary(Call& call) { return {PartsOf(call, 0).imaginary}; }

Values Magnitude(Call& call) {
  const auto [real, imaginary] = PartsOf(call, 0);
  return {call.builder.Apply(kHypot, {real, imaginary})};
}

Values Conjugate(Call& call) {
  const auto [real, imaginary] = PartsOf(call, 0);
  return Join(call, real, call.builder.Apply(kNeg, {imaginary}));
}

Values Rfft(Call& call) {
  Need(call.inputs[0]->dtype == DType::kFloat &&
           call.node.Type("Tcomplex", DType::kComplex) == DType::kComplex,
       kUnhandledType);
  const Values parts = OutputsOf(call.builder.Add(schema::Fourier(), call.inputs, 2));
  parts[1]->shape = parts[0]->shape;  // A size that only the call will tell is the same in both.
  return Join(call, parts[0], parts[1]);
}

Values Irfft(Call& call) {
  Need(call.node.Type("Treal", DType::kFloat) == DType::kFloat, kUnhandledType);
  const auto [real, imaginary] = PartsOf(call, 0);
  return {call.builder.Add(schema::Fourier{.inverse = true}, {real, imaginary, call.inputs[1]})};
}

Values Multiply(Call& call) {
  Builder& builder = call.builder;
  const Parts a = PartsOf(call, 0), b = PartsOf(call, call.inputs.size() - 1);
  const auto times = [&](Value x, Value y) { return builder.Apply(kMul, {x, y}); };
  const Value real = builder.Apply(kSub, {times(a.real, b.real), times(a.imaginary, b.imaginary)});
  return Join(call, real,
              builder.Apply(kAdd, {times(a.real, b.imaginary), times(a.imaginary, b.real)}));
}

Values Exponential(Call& call) {
  Builder& builder = call.builder;
  const auto [real, angle] = PartsOf(call, 0);
  const Value size = builder.Apply(kExp, {real});
  const Value along = builder.Apply(kMul, {size, builder.Apply(kCos, {angle})});
  const Value across = builder.Apply(kMul, {size, builder.Apply(kSin, {angle})});
  // A real number stays real, even if its exponential overflows.
  const Value is_real = builder.Apply(kEqual, {angle, builder.Scalar(0)});
  return Join(call, along, builder.Apply(kSelect, {is_real, angle, across}));
}

Values CastComplex(Call& call) {
  const Value x = call.inputs[0];
  const DType to = call.node.Type("DstT");
  if (x->dtype == to) return {x};
  if (to == DType::kComplex) return Broadcasting(call, x, call.builder.Scalar(0));
  Need(to == DType::kFloat, kUnhandledType);
  return Real(call);
}

// For an op that moves elements, or is linear. What it tells of shapes is the same for both parts.
Values OnEachPart(Call& call, const StockOp& stock_op) {
  Call on_real = call, on_imaginary = call;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i]->dtype != DType::kComplex) continue;
    const Parts parts = PartsOf(call, i);
    on_real.inputs[i] = parts.real;
    on_imaginary.inputs[i] = parts.imaginary;
  }
  Values outputs = stock_op.lower(on_real);
  const Values imaginary = stock_op.lower(on_imaginary);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]->dtype == DType::kFloat) outputs[i] = Join(call, outputs[i], imaginary[i])[0];
  }
  return outputs;
}

using enum StockOp::Takes;
constexpr StockOp kSignalOps[] = {
    {"RFFT", 2, Rfft},
    {"IRFFT", 2, Irfft, kComplexTensors},
    {"Complex", 2, Complex},
    {"Real", 1, Real, kComplexTensors},
    {"Imag", 1, Imaginary, kComplexTensors},
    {"ComplexAbs", 1, Magnitude, kComplexTensors},
    {"Conj", 1, Conjugate, kComplexTensors},
};

}  // namespace

std::span<const StockOp> SignalOps() { return kSignalOps; }

bool IsComplex(const Call& call) {
  return std::ranges::count(call.inputs, DType::kComplex, [](Value x) { return x->dtype; }) > 0 ||
         call.node.Type("DstT") == DType::kComplex;
}

Values LowerComplex(Call& call, const StockOp& stock_op) {
  const StockNode& node = call.node;
  if (stock_op.takes == kComplexTensors || stock_op.takes == kAnything) return stock_op.lower(call);
  if (node.Is({"Mul", "Square"})) return Multiply(call);
  if (node.op == "Exp") return Exponential(call);
  if (node.op == "Cast") return CastComplex(call);
  Need((stock_op.takes == kTensorsToMove && node.op != "OnesLike") ||
           node.Is({"Add", "AddV2", "Sub", "Neg", "StopGradient"}),
       kUnhandledType);
  return OnEachPart(call, stock_op);
}

}  // namespace zentf::lowering
