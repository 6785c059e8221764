// A reshape between a layer and its bias or activation would keep them out of the layer's epilogue.
// These rules push it further down, where it often cancels against the next one.
#include <algorithm>

#include "engine/rules/formulas.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// The fewest last axes of `shape` that hold `count` elements.
std::optional<Shape> TailWith(Builder& builder, const Shape& shape, const Dim& count) {
  for (auto first = shape.end(); first != shape.begin();) {
    Shape tail(--first, shape.end());
    if (Same(builder.symbols().Product(tail), count)) return tail;
  }
  return std::nullopt;
}

// The shape under which `operand` broadcasts against `source` as it did against its view.
std::optional<Shape> ShapeAgainst(Builder& builder, Value operand, Value view, Value source) {
  if (!operand->shape) return std::nullopt;
  Shape dims = *operand->shape;
  dims.erase(dims.begin(),
             std::find_if(dims.begin(), dims.end(), [](Dim dim) { return dim != 1; }));
  if (dims.empty()) return Shape();
  if (!std::equal(dims.rbegin(), dims.rend(), view->shape->rbegin())) return std::nullopt;
  if (SameShape(operand, view)) return source->shape;
  return TailWith(builder, *source->shape, builder.symbols().Product(dims));
}

bool CanAbsorb(Value source, Node& formula) {
  return IsFixed(source) == IsFixed(formula.output()) && source.node->scope == formula.scope &&
         (TakesEpilogue(*source.node) || OpcodeOf(*source.node));
}

}  // namespace

// f(View(x), y) -> View(f(x, View(y)))
Value SinkViewBelowFormula(Builder& builder, Node& node) {
  const std::optional<Opcode> opcode = OpcodeOf(node);
  if (!opcode || ChecksShapes(*opcode)) return {};
  for (const Value view : node.inputs) {
    if (!SameShape(view, node.output()) || !IsView(builder, *view.node)) continue;
    const Value source = view.node->inputs[0];
    if (!CanAbsorb(source, node)) continue;
    // Of two layers only the later can take the other in its epilogue, so its shape prevails.
    if (std::ranges::any_of(node.inputs, [&](Value other) {
          return SameShape(other, view) && CanAbsorb(other, node) &&
                 other.node->height >= source.node->height;
        })) {
      continue;
    }
    std::vector<Shape> shapes;
    for (const Value operand : node.inputs) {
      if (const auto shape = ShapeAgainst(builder, operand, view, source)) shapes.push_back(*shape);
    }
    if (shapes.size() != node.inputs.size()) continue;
    Values operands;
    for (const Shape& shape : shapes) {
      operands.push_back(builder.Reshape(node.inputs[operands.size()], shape));
    }
    const Value result = builder.Apply(*opcode, operands);
    return SameShape(result, source) ? builder.Reshape(result, *view->shape) : Value();
  }
  return {};
}

// Norm(View(x)) -> View(Norm(x))
Value SinkViewBelowNorm(Builder& builder, Node& node) {
  const auto* norm = As<schema::Norm>(node);
  if (!norm || !IsView(builder, *node.inputs[0].node)) return {};
  const Shape& shape = *node.inputs[0]->shape;
  if (norm->axes > std::ssize(shape)) return {};
  const Value source = node.inputs[0].node->inputs[0];
  const Dim length = builder.symbols().Product(std::span(shape).last(norm->axes));
  const std::optional<Shape> tail = TailWith(builder, *source->shape, length);
  if (!tail) return {};
  schema::Norm moved = *norm;
  moved.axes = static_cast<int32_t>(tail->size());
  moved.first_axis = -moved.axes;
  return builder.Reshape(builder.Add(moved, {source}), shape);
}

}  // namespace zentf::rules
