#include "onnxruntime_plugin/lowering/size_guards.h"

#include <algorithm>

namespace zentf::onnx {
namespace {

// The divisor of a symbol is a positive constant.
std::optional<int64_t> Combine(ir::Symbol::Kind kind, int64_t a, int64_t b) {
  using enum ir::Symbol::Kind;
  switch (kind) {
    case kSum:
      return a + b;
    case kFloorDiv:
      return a / b - (a % b < 0 ? 1 : 0);
    case kFloorMod:
      return (a % b + b) % b;
    case kMaximum:
      return std::max(a, b);
    case kBroadcast:
      return a == 1 ? b : a;
    case kAxis:
      break;
  }
  return std::nullopt;
}

}  // namespace

void SizeGuards::NoteInput(ir::Value input, const Dims& example) {
  for (int axis = 0; axis < input->rank(); ++axis) {
    if (!input->dim(axis).is_constant())
      axes_.emplace(input->dim(axis).symbols[0], Axis{example_.size(), axis});
  }
  example_.push_back(example);
}

bool SizeGuards::Assume(const ir::Symbols& symbols, const ir::Dim& dim) {
  if (Evaluate(symbols, dim, example_).value_or(-1) < 0) return false;
  if (assumed_.insert(dim).second) symbols_ = symbols;
  return true;
}

bool SizeGuards::HoldFor(std::span<const Dims> shapes) const {
  return std::ranges::all_of(assumed_, [&](const ir::Dim& dim) {
    return Evaluate(symbols_, dim, shapes).value_or(-1) >= 0;
  });
}

std::optional<int64_t> SizeGuards::Evaluate(const ir::Symbols& symbols, const ir::Dim& dim,
                                            std::span<const Dims> shapes) const {
  constexpr int64_t kLimit = int64_t{1} << 60;  // Sums of a few such numbers cannot overflow.
  if (!dim.known) return std::nullopt;
  int64_t product = dim.factor;
  for (const int32_t id : dim.symbols) {
    if (id == 0) break;
    const std::optional<int64_t> factor = EvaluateSymbol(symbols, id, shapes);
    if (!factor || __builtin_mul_overflow(product, *factor, &product)) return std::nullopt;
  }
  if (product <= -kLimit || product >= kLimit) return std::nullopt;
  return product + dim.offset;
}

std::optional<int64_t> SizeGuards::EvaluateSymbol(const ir::Symbols& symbols, int32_t id,
                                                  std::span<const Dims> shapes) const {
  if (const auto found = axes_.find(id); found != axes_.end())
    return shapes[found->second.input][found->second.axis];
  std::optional<int64_t> result;
  for (const ir::Dim& operand : symbols[id].operands) {
    const std::optional<int64_t> next = Evaluate(symbols, operand, shapes);
    if (!next) return std::nullopt;
    result = result ? Combine(symbols[id].kind, *result, *next) : next;
  }
  return result;
}

}  // namespace zentf::onnx
