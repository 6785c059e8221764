#include "engine/rules/masks.h"

#include <algorithm>

namespace zentf::rules {
namespace {

using namespace ir;

// Up to this many pairs, a stored mask is small and is shared by all heads and layers.
constexpr int64_t kMaxStoredPairs = int64_t{512} * 512;
constexpr int kMaxDepth = 12;

// A value, and for each of its axes the axis of the scores that it lies along, counted from the
// last. Axes of size 1 may have -1.
struct Placed {
  Value value;
  Axes axes;

  bool Spans(int32_t axis) const {
    const auto found = std::find(axes.begin(), axes.end(), axis);
    return found != axes.end() && value->dim(found - axes.begin()) != 1;
  }
  bool operator<(const Placed& other) const {
    return value != other.value ? value < other.value : axes < other.axes;
  }
};

// Whether the integers are positions in a sequence, give or take a little, so that floats hold
// them.
bool ArePositions(Builder& builder, Value value, int depth = 0) {
  const auto modest = [](const Dim& dim) {
    constexpr int64_t kLimit = 1 << 16;
    return dim.known && dim.factor >= -4 && dim.factor <= 4 && dim.symbols[1] == 0 &&
           dim.offset >= -kLimit && dim.offset <= kLimit;
  };
  if (value->dtype == DType::kBool) return true;
  if (value->elements) return std::all_of(value->elements->begin(), value->elements->end(), modest);
  const Node& node = *value.node;
  const auto holds = [&](Value input) { return ArePositions(builder, input, depth + 1); };
  if (depth > kMaxDepth / 2) return false;
  if (IsView(builder, node)) return holds(node.inputs[0]);
  return (Is(node, IntegerKind::kRange) || Is(node, IntegerKind::kAdd) ||
          Is(node, IntegerKind::kSub) || As<schema::Cast>(node)) &&
         IsIntegral(value->dtype) && std::all_of(node.inputs.begin(), node.inputs.end(), holds);
}

struct Equivalent {
  Opcode opcode = Opcode::kCopy;
  bool swapped = false;
  bool negated = false;
};

// The instruction that does on floats what the node does.
std::optional<Equivalent> EquivalentOf(Builder& builder, const Node& node) {
  if (const std::optional<Opcode> opcode = OpcodeOf(node)) {
    return ChecksShapes(*opcode) ? std::nullopt : std::optional(Equivalent{*opcode});
  }
  if (As<schema::Cast>(node)) {
    const DType from = node.inputs[0]->dtype;
    const DType to = node.outputs[0].dtype;
    if ((IsIntegral(from) || IsByte(from)) && to == DType::kBool)
      return Equivalent{Opcode::kEqual, false, true};
    // Floats are cast to bool only when they are 0 or 1.
    const bool exact =
        from == DType::kBool || to == DType::kBool || (IsIntegral(from) && to == DType::kInt64);
    return exact ? std::optional(Equivalent{}) : std::nullopt;
  }
  const auto* integer = As<schema::Integer>(node);
  const bool gives_truth = node.outputs[0].dtype == DType::kBool;
  const auto exact = [&](Value input) {
    return ArePositions(builder, input) || (IsByte(input->dtype) && gives_truth);
  };
  if (!integer) return std::nullopt;
  // Rounding to float keeps the order, so only sums need both of their operands to be exact.
  if (integer->kind == IntegerKind::kMinimum) return Equivalent{Opcode::kMin};
  if (integer->kind == IntegerKind::kMaximum) return Equivalent{Opcode::kMax};
  const auto exact_inputs = std::count_if(node.inputs.begin(), node.inputs.end(), exact);
  if (exact_inputs < (gives_truth ? 1 : 2)) return std::nullopt;
  static constexpr std::pair<IntegerKind, Equivalent> kEquivalents[] = {
      {IntegerKind::kAdd, {Opcode::kAdd}},
      {IntegerKind::kSub, {Opcode::kSub}},
      {IntegerKind::kLess, {Opcode::kLess}},
      {IntegerKind::kLessEqual, {Opcode::kLessEqual}},
      {IntegerKind::kGreater, {Opcode::kLess, true}},
      {IntegerKind::kGreaterEqual, {Opcode::kLessEqual, true}},
      {IntegerKind::kEqual, {Opcode::kEqual}},
      {IntegerKind::kNotEqual, {Opcode::kEqual, false, true}},
      {IntegerKind::kLogicalAnd, {Opcode::kMin}},
      {IntegerKind::kLogicalOr, {Opcode::kMax}},
      {IntegerKind::kLogicalNot, {Opcode::kCopy, false, true}}};
  for (const auto& [kind, equivalent] : kEquivalents) {
    if (kind == integer->kind) return equivalent;
  }
  return std::nullopt;
}

class Inliner {
 public:
  Inliner(Builder& builder, FormulaBuilder& formula) : builder_(builder), formula_(formula) {}

  // Whether any full matrix would still have to be stored.
  bool stores_pairs() const { return stores_pairs_; }

  Operand Inline(const Placed& placed, int depth) {
    const auto known = done_.find(placed);
    if (known != done_.end()) return known->second;
    const Operand operand = Compute(placed, depth);
    done_.emplace(placed, operand);
    return operand;
  }

 private:
  Operand Compute(const Placed& placed, int depth) {
    const Node& node = *placed.value.node;
    if (!placed.Spans(0) || !placed.Spans(1)) return Stored(placed);
    if (depth < kMaxDepth && formula_.length() <= kMaxFormulaLength) {
      if (const std::optional<Axes> from = UnitViewAxes(builder_, node)) {
        Placed source = {node.inputs[0], Axes(node.inputs[0]->rank(), -1)};
        for (size_t axis = 0; axis < from->size(); ++axis) {
          if ((*from)[axis] >= 0) source.axes[(*from)[axis]] = placed.axes[axis];
        }
        return Inline(source, depth + 1);
      }
      if (const Value source = Repeated(placed.value)) return Repeat(source, placed, depth);
      const auto fits = [&](Value input) {
        return input->shape && input->rank() <= placed.value->rank();
      };
      const std::optional<Equivalent> equivalent = EquivalentOf(builder_, node);
      if (equivalent && std::all_of(node.inputs.begin(), node.inputs.end(), fits)) {
        return Emit(*equivalent, placed, depth);
      }
    }
    stores_pairs_ = true;
    return Stored(placed);
  }

  // Adding a vector of zeros repeats along its axis.
  Operand Repeat(Value source, const Placed& placed, int depth) {
    Operand result =
        Inline({source, {placed.axes.end() - source->rank(), placed.axes.end()}}, depth + 1);
    for (int back = 1; back <= placed.value->rank(); ++back) {
      const Dim size = placed.value->dim(-back);
      if (size == 1 || size == source->dim(-back)) continue;
      const Value zeros =
          builder_.Apply(LayoutKind::kFill, {builder_.Integers({size}), builder_.Scalar(0)});
      result = formula_.Emit(Opcode::kAdd, {result, Stored({zeros, {placed.axes.end()[-back]}})});
    }
    return result;
  }

  Operand Emit(const Equivalent& equivalent, const Placed& placed, int depth) {
    std::array<Operand, 3> operands = {};
    Operand* next = operands.data();
    for (const Value input : placed.value.node->inputs) {
      *next++ = Inline({input, {placed.axes.end() - input->rank(), placed.axes.end()}}, depth + 1);
    }
    if (equivalent.swapped) std::swap(operands[0], operands[1]);
    const Operand result = formula_.Emit(equivalent.opcode, operands);
    return equivalent.negated ? formula_.Emit(Opcode::kSub, {Operand::Constant(1), result})
                              : result;
  }

  Operand Stored(const Placed& placed) {
    Shape shape;
    for (size_t axis = 0; axis < placed.axes.size(); ++axis) {
      const int32_t back = placed.axes[axis];
      if (back < 0) continue;
      if (shape.empty()) shape.assign(back + 1, 1);
      shape[shape.size() - 1 - back] = placed.value->dim(static_cast<int64_t>(axis));
    }
    return formula_.OperandOf(builder_.Reshape(placed.value, shape));
  }

  Builder& builder_;
  FormulaBuilder& formula_;
  std::map<Placed, Operand> done_;
  bool stores_pairs_ = false;
};

}  // namespace

int InlineMask(Builder& builder, FormulaBuilder& formula, Value mask, int room) {
  if (formula.Knows(mask) || mask->rank() < 2 || mask->dim(-1) == 1 || mask->dim(-2) == 1) return 0;
  const Dim pairs = builder.symbols().Multiply(mask->dim(-1), mask->dim(-2));
  if (pairs.is_constant() && pairs.offset <= kMaxStoredPairs) return 0;

  Axes axes = IdentityPermutation(mask->rank());
  std::reverse(axes.begin(), axes.end());
  FormulaBuilder trial = formula;
  Inliner inliner(builder, trial);
  trial.Bind(mask, inliner.Inline({mask, axes}, 0));
  const int length = trial.length() - formula.length();
  if (inliner.stores_pairs() || length > room) return 0;
  formula = std::move(trial);
  return length;
}

}  // namespace zentf::rules
