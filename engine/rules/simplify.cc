// Exact simplifications, which leave fewer spellings for the other rules to know.
#include <algorithm>
#include <string>
#include <unordered_map>

#include "engine/ir/pattern.h"
#include "engine/rules/formulas.h"
#include "engine/rules/rules.h"
#include "engine/schema/codec.h"

namespace zentf::rules {
namespace {

using namespace ir;
using namespace ir::pattern;
using enum Opcode;

// Reshape(Reduce(x)) -> Reduce(x) with keep_dims
Value KeepDims(Builder& builder, Node& view) {
  const Value source = view.inputs[0];
  const auto* reduce = As<schema::Reduce>(source);
  if (!reduce || reduce->keep_dims || !SoleUser(source)) return {};
  schema::Reduce keeping = *reduce;
  keeping.keep_dims = true;
  builder.SetContext(source.node->name, view.scope);
  const Value kept = builder.Add(keeping, source.node->inputs);
  return SameShape(kept, view.output()) ? kept : Value();
}

Value SimplifyView(Builder& builder, Node& view) {
  if (const Value kept = KeepDims(builder, view)) return kept;
  const Value source = view.inputs[0];
  const Shape& shape = *view.outputs[0].shape;
  const auto variable = [](const Dim& dim) { return !dim.is_constant(); };
  const bool can_be_constant = std::count_if(shape.begin(), shape.end(), variable) <= 1 &&
                               std::count(shape.begin(), shape.end(), 0) == 0;
  const bool computed_needlessly =
      Is(view, LayoutKind::kReshape) && can_be_constant && !IntegersOf(view.inputs[1]);
  const bool simplifies =
      source->shape == shape || IsView(builder, *source.node) || computed_needlessly;
  return simplifies ? builder.Reshape(source, shape) : Value();
}

// View(BroadcastTo(x)) -> BroadcastTo(View(x)), for scalars, and for views that only add and drop
// unit axes
Value SinkBroadcastBelowView(Builder& builder, Node& view) {
  const Value source = Repeated(view.inputs[0]);
  if (source && source->rank() == 0 && IsView(builder, view))
    return builder.BroadcastTo(source, *view.outputs[0].shape);
  const std::optional<Axes> axes = source ? UnitViewAxes(builder, view) : std::nullopt;
  if (!axes) return {};
  const int missing = view.inputs[0]->rank() - source->rank();
  Shape shape;
  for (const int32_t axis : *axes)
    shape.push_back(axis < missing ? 1 : source->dim(axis - missing));
  if (!Same(builder.symbols().Product(shape), builder.symbols().Product(*source->shape))) return {};
  return builder.BroadcastTo(builder.Reshape(source, shape), *view.outputs[0].shape);
}

bool Broadcasts(const Node& node) {
  if (const std::optional<Opcode> opcode = OpcodeOf(node)) {
    return !ChecksShapes(*opcode);
  }
  const auto* integer = As<schema::Integer>(node);
  return As<schema::Cast>(node) || (integer && integer->IsElementwise());
}

// Whether a formula on `operands` would leave a broadcast that does nothing unless some size turns
// out to be 1. Below attention's scores, that would only be in the way.
bool OnlyMayEnlarge(Builder& builder, Node& node, const Values& operands) {
  Shape shape;
  bool any_whole = false;
  for (const Value operand : operands) {
    if (!operand->shape) return false;
    shape = builder.symbols().Broadcast(shape, *operand->shape);
    any_whole |= !IsSmaller(operand, node.output());
  }
  return OpcodeOf(node) && any_whole && node.outputs[0].shape != shape;
}

// The operand beside a scalar of that value.
Value BesideScalar(const Node& node, float scalar) {
  for (const int side : {0, 1}) {
    const Value other = node.inputs[1 - side];
    if (ScalarOf(node.inputs[side]) == scalar && other->dtype == node.outputs[0].dtype)
      return other;
  }
  return {};
}

// x * (Relu6(x + 3) * b) * c -> HardSwish(x, b, c). Libraries put the sixth in either place.
Value FuseHardSwish(Builder& builder, Value product) {
  Value x, inner_factor;
  float factor = 1;
  const auto unscaled = Sole(Op(kHardSwish, Capture(x), Capture(inner_factor), Scalar(1)));
  if (Matches(product, Op(kMul, unscaled, AnyScalar(factor))))
    return builder.Apply(kHardSwish, {x, inner_factor, builder.Scalar(factor)});
  const auto gate = Sole(Op(kRelu6, Sole(Op(kAdd, Equal(x), Scalar(3)))));
  const bool plain = Matches(product, Op(kMul, Capture(x), gate));
  if (!plain && !Matches(product, Op(kMul, Capture(x), Sole(Op(kMul, gate, AnyScalar(factor))))))
    return {};
  return builder.Apply(kHardSwish, {x, builder.Scalar(plain ? 1 : factor), builder.Scalar(1)});
}

Value SimplifyMul(Builder& builder, Node& node) {
  if (const Value other = BesideScalar(node, 1)) return other;
  const Value product = node.output();
  Value x;
  float factor = 1;
  if (Matches(product, Op(kMul, Capture(x), Equal(x)))) return builder.Apply(kSquare, {x});
  if (Matches(product, Op(kMul, Capture(x), Sole(Op(kSigmoid, Equal(x))))))
    return builder.Apply(kSwish, {x});
  if (Matches(product, Op(kMul, Op(kNeg, Capture(x)), AnyScalar(factor))))
    return builder.Apply(kMul, {x, builder.Scalar(-factor)});
  return FuseHardSwish(builder, product);
}

// f(Concat(a, b)) -> Concat(f(a), f(b)). Grappler does the opposite, and so takes activations out
// of the epilogues of a and b.
Value ReturnToParts(Builder& builder, Node& node, Opcode opcode) {
  const Values* joined =
      SoleUser(node.inputs[0]) ? Match(node.inputs[0], LayoutKind::kConcat) : nullptr;
  const auto absorbs = [&](Value part) {
    return SoleUser(part) && (TakesEpilogue(*part.node) || OpcodeOf(*part.node));
  };
  if (!joined || !std::all_of(joined->begin(), joined->end() - 1, absorbs)) return {};
  Values inputs = *joined;
  for (Value& part : std::span(inputs).first(inputs.size() - 1))
    part = builder.Apply(opcode, {part});
  builder.SetContext(node.inputs[0].node->name, node.scope);
  return builder.Apply(LayoutKind::kConcat, inputs);
}

}  // namespace

Value SimplifyLayout(Builder& builder, Node& node) {
  if (Is(node, LayoutKind::kIdentity)) return node.inputs[0];
  if (IsView(builder, node)) return SimplifyView(builder, node);
  if (const std::optional<Axes> axes = PermutationOf(node)) {
    Axes moved = *axes;
    std::erase_if(moved, [&](int32_t axis) { return node.inputs[0]->dim(axis) == 1; });
    const bool simplifies =
        std::is_sorted(moved.begin(), moved.end()) || PermutationOf(*node.inputs[0].node);
    return simplifies ? builder.Transpose(node.inputs[0], *axes) : Value();
  }
  const Value source = node.outputs.size() == 1 ? Repeated(node.output()) : Value();
  return source && SameShape(source, node.output()) ? source : Value();
}

// f(BroadcastTo(x), y) -> BroadcastTo(f(x, y)), which vanishes once y has the whole shape
Value SinkBroadcast(Builder& builder, Node& node) {
  if (node.owns_dims || node.inputs.empty() || !node.outputs[0].shape) return {};
  if (!Broadcasts(node)) return SinkBroadcastBelowView(builder, node);
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    const Value source = Repeated(input);
    bool checked = true;  // A size that must equal a constant would no longer be looked at.
    for (int back = 1; source && back <= input->rank(); ++back) {
      checked &= input->dim(-back).is_constant() || !node.outputs[0].dim(-back).is_constant();
    }
    if (source && checked) input = source;
  }
  if (inputs == node.inputs || OnlyMayEnlarge(builder, node, inputs)) return {};
  const auto* cast = As<schema::Cast>(node);
  Value result = cast ? builder.Cast(inputs[0], cast->dtype) : builder.Add(*node.operation, inputs);
  if (const Value simpler = SimplifyArithmetic(builder, *result.node)) result = simpler;
  return builder.BroadcastTo(result, *node.outputs[0].shape);
}

Value SimplifyArithmetic(Builder& builder, Node& node) {
  if (Is(node, kCopy) && As<schema::Cast>(node.inputs[0])) {  // Every type holds 0 and 1.
    const Value counts = node.inputs[0].node->inputs[0];
    const auto* tally = As<schema::Tally>(counts);
    if (tally && (tally->binary || tally->bags == schema::Tally::Bags::kEach)) return counts;
  }
  if (As<schema::Cast>(node) && IsNarrowFloat(node.outputs[0].dtype)) {
    // 16 bits hold every byte, so a mask or an image need not be float32 on the way.
    const Values* copied = Match(node.inputs[0], kCopy);
    if (copied && SizeOf((*copied)[0]->dtype) == 1)
      return builder.Cast((*copied)[0], node.outputs[0].dtype);
  }
  if (const auto opcode = OpcodeOf(node); opcode && OperandCount(*opcode) == 1) {
    return ReturnToParts(builder, node, *opcode);
  }
  if (Is(node, kMul)) return SimplifyMul(builder, node);
  if ((Is(node, kAdd) && !builder.keeps_signed_zeros()) || Is(node, IntegerKind::kLogicalOr))
    return BesideScalar(node, 0);
  if (Is(node, IntegerKind::kLogicalAnd)) return BesideScalar(node, 1);
  if (Value x; Matches(node.output(), Op(kDiv, Scalar(1), Op(kSqrt, Capture(x)))))
    return builder.Apply(kRsqrt, {x});
  return {};
}

void MergeDuplicates(Builder& builder) {
  std::unordered_map<std::string, Node*> seen;
  for (Node* node : builder.Sweep()) {
    if (!node->operation || node->inputs.empty() || !node->attached ||
        TraitsOf(*node->operation).reuse == schema::Reuse::kNever) {
      continue;
    }
    schema::Program identity = {node->scope->state ? node->scope->state->id : 0, {}, {}};
    identity.steps.push_back(
        {{}, *node->operation, {}, static_cast<int32_t>(node->outputs.size())});
    for (const Value input : node->inputs) {
      identity.results.insert(identity.results.end(), {input.node->id, input.port});
    }
    Node* first = seen.emplace(schema::Fingerprint(identity), node).first->second;
    for (int port = 0; first != node && port < std::ssize(node->outputs); ++port) {
      builder.Replace(node->output(port), first->output(port));
    }
  }
}

}  // namespace zentf::rules
