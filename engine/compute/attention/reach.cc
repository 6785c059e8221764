#include "engine/compute/attention/reach.h"

#include <algorithm>
#include <cmath>

#include "engine/compute/elementwise/epilogue.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// e to the minus this is below the least denormal, with room for the formula's own rounding.
constexpr float kNegligible = 128;

// With fewer keys, looking costs more than it can save.
constexpr int64_t kLeastKeys = 32;

// A row of masks costs about as much to look at as a row of scores does to compute among many.
constexpr int64_t kLeastRowsForEachMask = 2;

constexpr int64_t kSampledMasks = 8;
constexpr double kCyclesPerKey = 3;

// Whether the result moves in one direction as that operand rises and the others stay.
bool IsMonotonic(Opcode opcode, int operand) {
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

// In input 0. Then its values at the ends of an interval bound those within.
bool IsMonotonic(const Formula& formula) {
  SmallVector<bool, kMaxFormulaLength> varies;
  for (const auto& [opcode, operands] : formula) {
    int varying = 0;
    for (int i = 0; i < OperandCount(opcode); ++i) {
      const Operand& operand = operands[i];
      if (operand.kind == Operand::Kind::kResult ? !varies[operand.index]
                                                 : operand != Operand::Input(0)) {
        continue;
      }
      if (!IsMonotonic(opcode, i) || ++varying > 1) return false;
    }
    varies.push_back(varying > 0);
  }
  return true;
}

void Include(Range& hull, Range more) {
  if (more.size() == 0) return;
  hull = hull.size() == 0 ? more
                          : Range{std::min(hull.begin, more.begin), std::max(hull.end, more.end)};
}

void Include(LiveKeys& hull, const LiveKeys& more) {
  for (const int part : {0, 1}) Include(hull[part], more[part]);
}

// The formulas, over only those rows in which their inputs differ.
class Masks {
 public:
  Masks(const Masking& masking, const Dims& shape)
      : keys_(shape.back()),
        past_keys_(masking.past_keys),
        scores_(Over(shape, masking.scores, masking.score_inputs)),
        weights_(Over(shape, masking.weights, masking.weight_inputs)) {}

  LiveKeys Live(int64_t row, float bound) const {
    const Scratch memory(3 * keys_);
    float* const low = memory.data();
    float* const high = low + keys_;
    float* const spare = high + keys_;
    const auto evaluate = [&](const Epilogue& formula, float value, float* out) {
      const microkernels::Source source = {&value, 0, true};
      ActiveKernels().elementwise.apply(Opcode::kCopy, &source, {out, keys_, 1, keys_});
      formula.Apply(row, 0, {out, keys_, 1, keys_});
    };
    evaluate(scores_, -bound, spare);
    evaluate(scores_, bound, high);
    const microkernels::Source ends[] = {{spare, keys_}, {high, keys_}};
    ActiveKernels().elementwise.apply(Opcode::kMin, ends, {low, keys_, 1, keys_});
    ActiveKernels().elementwise.apply(Opcode::kMax, ends, {high, keys_, 1, keys_});
    evaluate(weights_, 0, spare);

    // A NaN anywhere makes this one, and keeps every key.
    const float floor = ActiveKernels().reduce.maximum(low, keys_) - kNegligible;
    const auto is_dead = [&](int64_t key) { return high[key] < floor && spare[key] == 0; };
    LiveKeys live = {Range{0, past_keys_}, Range{past_keys_, keys_}};
    for (Range& part : live) {
      while (part.size() > 0 && is_dead(part.end - 1)) --part.end;
      while (part.size() > 0 && is_dead(part.begin)) ++part.begin;
    }
    return live;
  }

 private:
  static Epilogue Over(const Dims& shape, const Formula& formula, std::span<const View> inputs) {
    SmallVector<View> views(inputs.begin(), inputs.end());
    views[0].shape = &shape;
    return {formula, views};
  }

  const int64_t keys_;
  const int64_t past_keys_;
  const Epilogue scores_;
  const Epilogue weights_;
};

}  // namespace

Reach::Reach(const Context& context, const Masking& masking, FunctionRef<float()> score_bound) {
  const Dims& scores = *masking.score_inputs[0].shape;
  const int64_t keys = scores.back();
  all_ = {Range{0, masking.past_keys}, Range{masking.past_keys, keys}};
  // Leaving out zeros regroups the sums, by an amount that depends on the other rows.
  if (keys < kLeastKeys || masking.score_inputs.size() == 1 || context.deterministic() ||
      !IsMonotonic(masking.scores)) {
    return;
  }
  Dims shape(scores.size(), 1);
  shape.back() = keys;
  for (const auto inputs : {masking.score_inputs, masking.weight_inputs}) {
    for (const View& input : inputs.subspan(1)) shape = Broadcast(shape, *input.shape);
  }
  const int64_t count = Product(shape) / keys;
  const bool few_queries = scores.end()[-2] <= microkernels::kFewRows;
  if (!few_queries && count * kLeastRowsForEachMask > Product(scores) / keys) return;

  const Masks masks(masking, shape);
  bool promising = false;
  for (int64_t row = 0; row < count && !promising; row += CeilDiv(count, kSampledMasks)) {
    const LiveKeys live = masks.Live(row, 0);
    promising = live[0].size() + live[1].size() < keys;
  }
  const float bound = promising ? score_bound() : INFINITY;
  if (!std::isfinite(bound)) return;

  masks_.resize(count);
  context.ParallelRanges(count, kCyclesPerKey * static_cast<double>(keys), [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) masks_[row] = masks.Live(row, bound);
  });
  all_ = {};
  for (const LiveKeys& live : masks_) Include(all_, live);
  row_shape_ = {scores.begin(), scores.end() - 1};
  strides_ = BroadcastStrides({shape.begin(), shape.end() - 1}, row_shape_.size());
}

LiveKeys Reach::Of(Range rows) const {
  if (masks_.empty()) return all_;
  const LiveKeys* mask = &masks_[OffsetOf(rows.begin, row_shape_, strides_)];
  LiveKeys hull = *mask;
  for (int64_t i = 1; i < rows.size() && strides_.back() != 0; ++i) Include(hull, mask[i]);
  return hull;
}

}  // namespace zentf::compute
