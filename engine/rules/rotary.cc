// x * cosines + Concat(-x[..., half:], x[..., :half]) * sines -> Rotary(x, cosines, sines)
#include "engine/ir/cut.h"
#include "engine/ir/pattern.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using namespace ir::pattern;

// The two tensors that lie side by side along the last axis of `value`.
const Values* HalvesOf(Builder& builder, Value value) {
  if (const Values* parts = Match(value, LayoutKind::kConcat)) {
    const bool fits =
        parts->size() == 3 && AxisOf(parts->back(), value->rank()) == value->rank() - 1;
    return fits ? parts : nullptr;
  }
  if (!IsView(builder, *value.node)) return nullptr;
  const Value stacked = value.node->inputs[0];
  const auto* pack = As<schema::Pack>(stacked);
  const bool fits = pack && stacked.node->inputs.size() == 2 &&
                    (pack->axis == -2 || pack->axis == stacked->rank() - 2);
  return fits ? &stacked.node->inputs : nullptr;
}

// The x of which `turned` has the halves swapped, and the one that is then first negated.
Value Unturned(Builder& builder, Value turned) {
  const Values* halves = HalvesOf(builder, turned);
  const Values* negated = halves ? Match((*halves)[0], Opcode::kNeg) : nullptr;
  if (!negated) return {};
  const std::optional<Cut> second = CutOf(builder, (*negated)[0]);
  const std::optional<Cut> first = CutOf(builder, (*halves)[1]);
  if (!first || !second || first->source != second->source) return {};
  const Value x = first->source;
  const auto is_half = [&](const Cut& cut, const Dim& begin) {
    return cut.axis == x->rank() - 1 && !cut.drops_axis && cut.begin == begin &&
           builder.symbols().Multiply(cut.size, 2) == x->dim(-1);
  };
  return is_half(*first, 0) && is_half(*second, first->size) && SameShape(x, turned) ? x : Value();
}

}  // namespace

Value FuseRotary(Builder& builder, Node& node) {
  using enum Opcode;
  Value x, cosines, sines;
  const auto turned =
      Where([&](Value each) { return static_cast<bool>(x = Unturned(builder, each)); });
  if (!Matches(node.output(),
               Op(kAdd, Op(kMul, turned, Capture(sines)), Op(kMul, Equal(x), Capture(cosines)))))
    return {};
  const bool fits = x->rank() >= 2 && SameShape(x, node.output()) && SameShape(cosines, sines) &&
                    cosines->dim(-1) == x->dim(-1) && x->dtype == DType::kFloat &&
                    cosines->dtype == DType::kFloat && sines->dtype == DType::kFloat;
  return fits ? builder.Add(schema::Rotary{}, {x, cosines, sines}) : Value();
}

}  // namespace zentf::rules
