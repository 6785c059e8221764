// Matrix products.
#include <algorithm>
#include <string>

#include "onnxruntime_plugin/lowering/layers.h"

namespace zentf::onnx {
namespace {

Values MatMul(Op& op) { return {Multiply(op, op.Floats(0), op.Packable(1))}; }

Value ScaledProduct(Op& op) {
  schema::MatMul matmul;
  matmul.transpose_a = op.Flag("transA");
  matmul.transpose_b = op.Flag("transB");
  return op.Scaled(Multiply(op, op.Floats(0), op.Packable(1), matmul), op.Float("alpha", 1));
}

Values Gemm(Op& op) {
  op.AssumeRank(0, 2);
  Need(op.In(0)->rank() == 2 && op.In(1)->rank() == 2, kMalformed);
  const Value product = ScaledProduct(op);
  const float beta = op.Float("beta", 1);
  if (!op.Has(2)) return {product};
  const Value bias = op.Floats(2);
  Need(bias->rank() <= 2, kMalformed);
  return {beta == 0 ? product : op.Of(Opcode::kAdd, product, op.Scaled(bias, beta))};
}

Values FusedMatMul(Op& op) {
  Need(!op.Flag("transBatchA") && !op.Flag("transBatchB"), Code::kAttribute,
       "it transposes its batch");
  Need(op.In(0)->rank() >= 2 && op.In(1)->rank() >= 2, Code::kAttribute, "it multiplies a vector");
  return {ScaledProduct(op)};
}

Values Einsum(Op& op) {
  op.NeedEnabled(Feature::kMatMul);
  std::string equation(op.Text("equation", ""));
  std::erase(equation, ' ');
  Need(op.node.inputs.size() == 2 && equation.find("->") != std::string::npos, Code::kAttribute,
       "it does not have two operands and a named result");
  return {compose::Einsum(op.g, equation, {op.Floats(0), op.Floats(1)}, op.g.options().precision)};
}

constexpr TableRow kProductOps[] = {
    {"Einsum", Einsum},
    {"Gemm", Gemm},
    {"MatMul", MatMul},
    {"com.microsoft.FusedMatMul", FusedMatMul},
};

}  // namespace

Value Multiply(Op& op, Value a, Value b, schema::MatMul matmul) {
  op.NeedEnabled(Feature::kMatMul);
  Need(a->rank() >= 1 && b->rank() >= 1, kMalformed);
  Value scale;
  const auto coded = op.lowering.quantised().find(a);
  if (coded != op.lowering.quantised().end() && IsByte(coded->second.dtype) &&
      coded->second.scale->rank() == 0 && ir::IsFixed(b)) {
    a = coded->second.steps;
    scale = coded->second.scale;
    matmul.rows = RowValues::kWhole;
  }
  std::vector<int64_t> added;
  if (a->rank() == 1) added.push_back(-2);
  if (b->rank() == 1) added.push_back(-1);
  const Value product = op.g.Add(
      matmul, {a->rank() == 1 ? op.ExpandDims(a, 0) : a, b->rank() == 1 ? op.ExpandDims(b, 1) : b});
  return op.Squeeze(scale ? op.Of(Opcode::kMul, product, scale) : product, added);
}

Table ProductOps() { return kProductOps; }

}  // namespace zentf::onnx
