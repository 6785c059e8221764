#include "engine/compute/attention/masks.h"

#include <cmath>

#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// e to the minus this is below the least denormal, with room for the formula's own rounding.
constexpr float kNegligible = 128;

// Whether the result moves in one direction as that operand rises and the others stay.
bool IsMonotonicIn(Opcode opcode, int operand) {
  switch (opcode) {
    using enum Opcode;
    case kCopy:
    case kNeg:
    case kTanh:
    case kRoundToBFloat16:
    case kRoundToFloat16:
    case kAdd:
    case kBiasAdd:
    case kAddSame:
    case kSub:
    case kMul:
    case kMax:
    case kMin:
      return true;
    case kDiv:
      return operand == 0;
    case kSelect:
    case kSelectSame:
      return operand != 0;
    default:
      return false;
  }
}

bool Scales(Opcode opcode, int operand) {
  using enum Opcode;
  return opcode == kCopy || opcode == kMul || opcode == kRoundToBFloat16 ||
         opcode == kRoundToFloat16 || (opcode == kSelect && operand != 0);
}

// Whether input 0 goes through one line of instructions, each of which is `allowed` in that
// operand.
bool PassesOnlyThrough(const Formula& formula, bool (*allowed)(Opcode, int)) {
  SmallVector<bool, kMaxFormulaLength> varies;
  for (const auto& [opcode, operands] : formula) {
    int varying = 0;
    for (int i = 0; i < OperandCount(opcode); ++i) {
      const Operand& operand = operands[i];
      if (operand.kind == Operand::Kind::kResult ? !varies[operand.index]
                                                 : operand != Operand::Input(0)) {
        continue;
      }
      if (!allowed(opcode, i) || ++varying > 1) return false;
    }
    varies.push_back(varying > 0);
  }
  return true;
}

Epilogue Over(const Dims& shape, const Formula& formula, std::span<const View> inputs) {
  SmallVector<View> views(inputs.begin(), inputs.end());
  views[0].shape = &shape;
  return {formula, views};
}

}  // namespace

bool IsMonotonic(const Formula& formula) { return PassesOnlyThrough(formula, IsMonotonicIn); }
bool OnlyScales(const Formula& formula) { return PassesOnlyThrough(formula, Scales); }

Dims Masks::ShapeOf(const Masking& masking) {
  const Dims& scores = *masking.score_inputs[0].shape;
  Dims shape(scores.size(), 1);
  shape.back() = scores.back();
  for (const auto inputs : {masking.score_inputs, masking.weight_inputs}) {
    for (const View& input : inputs.subspan(1)) shape = Broadcast(shape, *input.shape);
  }
  return shape;
}

Masks::Masks(const Masking& masking)
    : shape_(ShapeOf(masking)),
      keys_(shape_.back()),
      past_keys_(masking.past_keys),
      scores_(Over(shape_, masking.scores, masking.score_inputs)),
      weights_(Over(shape_, masking.weights, masking.weight_inputs)) {}

void Masks::Evaluate(const Epilogue& formula, int64_t row, float value, float* out) const {
  const microkernels::Source source = {&value, 0, true};
  ActiveKernels().elementwise.apply(Opcode::kCopy, &source, {out, keys_, 1, keys_});
  formula.Apply(row, 0, {out, keys_, 1, keys_});
}

// The lower or the higher of the scores' values at the two ends.
void Masks::EvaluateEnds(int64_t row, float bound, Opcode choice, float* out, float* spare) const {
  Evaluate(scores_, row, bound, out);
  if (bound == 0) return;
  Evaluate(scores_, row, -bound, spare);
  const microkernels::Source ends[] = {{spare, keys_}, {out, keys_}};
  ActiveKernels().elementwise.apply(choice, ends, {out, keys_, 1, keys_});
}

LiveKeys Masks::Live(int64_t row, ScoreBounds bounds) const {
  const Scratch memory(2 * keys_);
  float* const scores = memory.data();
  float* const spare = scores + keys_;
  EvaluateEnds(row, bounds.computed, Opcode::kMin, scores, spare);
  // A NaN anywhere makes this one, and keeps every key. The key that sets it is itself live.
  const float floor = ActiveKernels().reduce.maximum(scores, keys_) - kNegligible;
  if (bounds.any != 0) EvaluateEnds(row, bounds.any, Opcode::kMax, scores, spare);
  Evaluate(weights_, row, 0, spare);

  const auto is_dead = [&](int64_t key) { return scores[key] < floor && spare[key] == 0; };
  // Most of a long cache is dead, and the kernels pass over a run of it at once.
  constexpr int64_t kRun = 128;
  const auto is_dead_run = [&](int64_t first) {
    return ActiveKernels().reduce.maximum(scores + first, kRun) < floor &&
           ActiveKernels().reduce.magnitude(spare + first, kRun) == 0;
  };
  LiveKeys live = {Range{0, past_keys_}, Range{past_keys_, keys_}};
  for (Range& part : live) {
    while (part.size() >= kRun && is_dead_run(part.end - kRun)) part.end -= kRun;
    while (part.size() > 0 && is_dead(part.end - 1)) --part.end;
    while (part.size() > 0 && is_dead(part.begin)) ++part.begin;
  }
  return live;
}

bool Masks::StaysFinite(int64_t row, float bound) const {
  const microkernels::ReduceKernels& reduce = ActiveKernels().reduce;
  const Scratch memory(2 * keys_);
  float* const values = memory.data();
  for (const Opcode choice : {Opcode::kMin, Opcode::kMax}) {
    EvaluateEnds(row, bound, choice, values, values + keys_);
    if (!std::isfinite(reduce.maximum(values, keys_))) return false;
  }
  for (const float weight : {0.0F, 1.0F}) {
    Evaluate(weights_, row, weight, values);
    if (!(reduce.magnitude(values, keys_) <= weight)) return false;
  }
  return true;
}

}  // namespace zentf::compute
