// One node while it is being lowered, with the shorthands that the lower_*.cc files share.
//
// It notes which inputs and attributes a lowering has read. One that was not read is one that we do
// not know, and the node is refused. So a lowering lists only what it handles.
#pragma once

#include <concepts>
#include <initializer_list>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "onnxruntime_plugin/lowering/lowering.h"

namespace zentf::onnx {

using ir::Axes;
using ir::Dim;
using ir::IntegerKind;
using ir::LayoutKind;
using ir::Shape;
using ir::Value;
using ir::Values;

// All its methods may throw Refusal.
class Op {
 public:
  Op(Lowering& lowering, const Node& node) : lowering(lowering), node(node), g(lowering.graph()) {}

  // Inputs

  bool Has(size_t index) const { return index < node.inputs.size() && node.inputs[index]; }
  Value In(size_t index);
  // Lets the lowering go on after a node whose rank ONNX Runtime could not infer.
  void AssumeRank(size_t index, int rank);
  Value Numbers(size_t index) { return compose::Widen(g, In(index)); }  // 16-bit floats get 32.
  Value Floats(size_t index);
  Value Packable(size_t index);  // As Floats, but a weight stays in its type.
  Value Movable(size_t index);   // As In, but a result is not rounded to 16 bits on the way.
  Value Indices(size_t index);   // Of int32 or int64.
  Value Sums(size_t index);      // See Lowering::SumsIn.
  std::vector<int64_t> ConstantIntegers(size_t index);
  std::vector<float> ConstantFloats(size_t index);
  // The elements of a vector of integers, as scalars of int64.
  Values Scalars(size_t index);

  // Attributes. ONNX Runtime has filled in the defaults that an op's schema states.

  template <typename Kind>
  const Kind* Find(std::string_view name) {
    const auto found = node.attributes.find(name);
    const Kind* value =
        found != node.attributes.end() ? std::get_if<Kind>(&found->second) : nullptr;
    if (value != nullptr) attributes_read_.insert(&found->second);
    return value;
  }
  int64_t Int(std::string_view name, int64_t fallback);
  bool Flag(std::string_view name, bool fallback = false) { return Int(name, fallback) != 0; }
  float Float(std::string_view name, float fallback);
  std::string_view Text(std::string_view name, std::string_view fallback);
  std::vector<int64_t> Ints(std::string_view name, const std::vector<int64_t>& fallback = {});
  // One that later opsets have turned into that input.
  std::vector<int64_t> IntsOrInput(std::string_view name, size_t index);
  void Ignore(std::initializer_list<std::string_view> names);
  void NeedAllRead() const;

  // Outputs

  bool Wants(size_t output) const;
  DType TypeOfOutput(size_t output = 0) const;

  // Arithmetic. An operand is a Value or a number.

  template <typename... Operands>
  Value Of(Opcode opcode, const Operands&... operands) {
    return g.Apply(opcode, {AsValue(operands)...});
  }
  Value Of(IntegerKind kind, Value a, Value b) { return g.Apply(kind, {a, b}); }
  Value Of(IntegerKind kind, Value a, const Dim& b);
  Value Scaled(Value x, float factor) { return factor == 1 ? x : Of(Opcode::kMul, x, factor); }
  Value PlusInput(Value x, size_t index) {
    return Has(index) ? Of(Opcode::kAdd, x, Floats(index)) : x;
  }
  Value Choose(Value condition, Value if_true, Value if_false);

  // Moves

  Value ExpandDims(Value x, int64_t axis);
  Value Squeeze(Value x, std::vector<int64_t> axes);
  Value Concat(Values parts, int axis);
  Values Split(Value x, int axis, int parts);
  Value MoveAxis(Value x, int from, int to);
  Value Gather(Value x, Value indices, int axis);
  // The call fails unless these lie within the axis.
  Value Slice(Value x, int axis, const Dim& begin, const Dim& length);
  Value Item(Value x, int axis, int64_t index);  // It drops the axis.
  // Unlike Builder::Reshape, it leaves checking the number of elements to the call. One may be -1.
  Value Reshape(Value x, const Shape& sizes);

  // Sizes

  ir::Symbols& symbols() { return g.symbols(); }
  bool AtMost(const Dim& a, const Dim& b) {
    return lowering.IsNotNegative(symbols().Subtract(b, a));
  }

  void NeedEnabled(Feature feature) const;

  Lowering& lowering;
  const Node& node;
  compiler::Graph& g;

 private:
  static Value AsValue(Value value) { return value; }
  Value AsValue(float number) { return g.Scalar(number); }

  std::set<size_t> inputs_read_;
  std::set<const Attribute*> attributes_read_;
};

// Counted from the start.
int AxisIn(int64_t axis, int rank);

// What a scalar or a vector of one integer is known to be, or else Dim::Unknown().
Dim KnownAs(Value scalar);

int64_t ConstantSize(const Dim& dim);

// Gives the node's outputs. Those that nobody wants may be missing, and floats may be too wide.
using Lowerer = Values(Op& op);

struct TableRow {
  std::string_view op;
  Lowerer* lower;
};
using Table = std::span<const TableRow>;

// One for each lower_*.cc.
Table ElementwiseOps();
Table MovingOps();
Table IndexingOps();
Table ReducingOps();
Table ProductOps();
Table WindowOps();
Table ResizingOps();
Table AttentionOps();
Table LoopOps();
Table RecurrentOps();
Table QuantisedOps();

}  // namespace zentf::onnx
