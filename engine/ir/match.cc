#include "engine/ir/match.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace zentf::ir {
namespace {

template <typename Operation>
bool HasKind(const Node& node, typename Operation::Kind kind) {
  const auto* operation = As<Operation>(node);
  return operation && operation->kind == kind;
}

template <typename Element>
Element FirstElement(const schema::Constant& constant) {
  Element element;
  std::memcpy(&element, constant.bytes.data(), sizeof(element));
  return element;
}

}  // namespace

std::optional<Opcode> OpcodeOf(const Node& node) {
  const auto* elementwise = As<schema::Elementwise>(node);
  return elementwise ? OpcodeOf(*elementwise) : std::nullopt;
}

std::optional<Opcode> OpcodeOf(const schema::Elementwise& elementwise) {
  if (elementwise.formula.size() != 1) return std::nullopt;
  const auto& [opcode, operands] = elementwise.formula[0];
  for (int i = 0; i < OperandCount(opcode); ++i) {
    if (operands[i] != Operand::Input(i)) return std::nullopt;
  }
  return opcode;
}

Values OutputsOf(Value value) {
  Values outputs;
  for (int port = 0; port < std::ssize(value.node->outputs); ++port)
    outputs.push_back(value.node->output(port));
  return outputs;
}

bool Is(const Node& node, LayoutKind kind) { return HasKind<schema::Layout>(node, kind); }
bool Is(const Node& node, IntegerKind kind) { return HasKind<schema::Integer>(node, kind); }
bool Is(const Node& node, ListKind kind) { return HasKind<schema::List>(node, kind); }
bool Is(const Node& node, schema::Conv::Kind kind) { return HasKind<schema::Conv>(node, kind); }

bool IsPointwise(const Node& node) {
  if (!Is(node, schema::Conv::Kind::kOrdinary)) return false;
  const schema::Window& window = As<schema::Conv>(node)->window;
  const schema::Window plain;
  return node.inputs[1]->dim(0) == 1 && node.inputs[1]->dim(1) == 1 &&
         window.strides == plain.strides && window.pads == plain.pads;
}

Value OtherInput(const Node& node, Value one) {
  if (node.inputs.size() != 2) return {};
  return node.inputs[0] == one ? node.inputs[1] : node.inputs[1] == one ? node.inputs[0] : Value();
}

bool IsSmaller(Value value, Value whole) {
  if (!value->shape) return false;
  if (!whole->shape) return value->rank() == 0;
  for (int back = 1; back <= whole->rank(); ++back) {
    if ((back > value->rank() || value->dim(-back) == 1) && whole->dim(-back) != 1) return true;
  }
  return false;
}

std::optional<float> ScalarOf(Value value) {
  const auto* constant = As<schema::Constant>(value);
  if (!constant || !constant->shape.empty()) return std::nullopt;
  if (constant->dtype == DType::kFloat) return FirstElement<float>(*constant);
  if (constant->dtype == DType::kBFloat16) return float(FirstElement<BFloat16>(*constant));
  if (constant->dtype == DType::kHalf) return float(FirstElement<Half>(*constant));
  if (constant->dtype == DType::kInt8) return FirstElement<int8_t>(*constant);
  if (constant->dtype == DType::kUInt8) return FirstElement<uint8_t>(*constant);
  if (constant->dtype == DType::kBool) return constant->bytes[0] != 0 ? 1.0F : 0.0F;
  constexpr int64_t kExact = 1 << 24;
  const std::optional<int64_t> integer = IntegerOf(value);
  if (!integer || *integer < -kExact || *integer > kExact) return std::nullopt;
  return static_cast<float>(*integer);
}

std::optional<float> UniformValueOf(Value value) {
  if (const Values* fill = Match(value, LayoutKind::kFill)) return ScalarOf((*fill)[1]);
  if (const Values* wide = Match(value, LayoutKind::kBroadcastTo)) return ScalarOf((*wide)[0]);
  return ScalarOf(value);
}

Value Repeated(Value value) {
  if (!value->shape || value.node->owns_dims) return {};
  if (const Values* fill = Match(value, LayoutKind::kFill)) {
    return (*fill)[1]->rank() == 0 ? (*fill)[1] : Value();
  }
  const Values* wide = Match(value, LayoutKind::kBroadcastTo);
  if (!wide) wide = Match(value, LayoutKind::kTile);
  if (!wide || !(*wide)[0]->shape || (*wide)[0]->rank() > value->rank()) return {};
  const Value source = (*wide)[0];
  for (int back = 1; back <= source->rank() && Is(*value.node, LayoutKind::kTile); ++back) {
    if (source->dim(-back) != 1 && source->dim(-back) != value->dim(-back)) return {};
  }
  return source;
}

std::optional<std::vector<int64_t>> IntegersOf(Value value) {
  if (!value->elements) return std::nullopt;
  std::vector<int64_t> integers;
  for (const Dim& element : *value->elements) {
    if (!element.is_constant()) return std::nullopt;
    integers.push_back(element.offset);
  }
  return integers;
}

std::optional<int64_t> IntegerOf(Value value) {
  const auto integers = IntegersOf(value);
  return integers && integers->size() == 1 ? std::optional(integers->front()) : std::nullopt;
}

std::optional<int> AxisOf(Value axis, int rank) {
  const std::optional<int64_t> index = IntegerOf(axis);
  if (!index || *index < -rank || *index >= rank) return std::nullopt;
  return static_cast<int>(*index < 0 ? *index + rank : *index);
}

std::optional<Axes> PermutationOf(const Node& node) {
  if (!Is(node, LayoutKind::kTranspose)) return std::nullopt;
  const int rank = node.inputs[0]->rank();
  const auto order = IntegersOf(node.inputs[1]);
  if (!order || rank < 0) return std::nullopt;
  const Axes all = IdentityPermutation(rank);
  if (!std::is_permutation(all.begin(), all.end(), order->begin(), order->end())) {
    return std::nullopt;
  }
  return Axes(order->begin(), order->end());
}

Axes IdentityPermutation(int rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Axes Compose(const Axes& first, const Axes& second) {
  Axes both = second;
  for (int32_t& axis : both) axis = first[axis];
  return both;
}

bool IsView(Function& function, const Node& node) {
  if (As<schema::StridedSlice>(node)) {
    const auto strides = IntegersOf(node.inputs[3]);
    const auto is_one = [](int64_t stride) { return stride == 1; };
    if (!IntegersOf(node.inputs[1]) || !strides ||
        !std::all_of(strides->begin(), strides->end(), is_one)) {
      return false;
    }
  } else if (!Is(node, LayoutKind::kReshape) && !Is(node, LayoutKind::kExpandDims) &&
             !As<schema::Squeeze>(node)) {
    return false;
  }
  const auto& from = node.inputs[0]->shape;
  const auto& to = node.outputs[0].shape;
  return from && to && !node.owns_dims &&
         Same(function.symbols().Product(*from), function.symbols().Product(*to));
}

std::optional<Axes> UnitViewAxes(Function& function, const Node& node) {
  if (!IsView(function, node)) return std::nullopt;
  const Value source = node.inputs[0];
  Axes axes;
  int next = 0;
  for (const Dim& dim : *node.outputs[0].shape) {
    while (source->dim(next) == 1) ++next;
    if (dim != 1 && dim != source->dim(next)) return std::nullopt;
    axes.push_back(dim == 1 ? -1 : next++);
  }
  while (source->dim(next) == 1) ++next;
  return next == source->rank() ? std::optional(axes) : std::nullopt;
}

}  // namespace zentf::ir
