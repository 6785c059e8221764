// Patterns over the IR. A rule that wants x * sigmoid(x), with the factors in either order, says:
//
//   Value x;
//   if (Matches(value, Op(kMul, Sole(Op(kSigmoid, Capture(x))), Equal(x)))) ...
//
// A pattern is a function of a value and of `rest`, which matches all that comes after it. So if
// Equal(x) fails, the Mul has not returned yet, and tries its operands the other way round.
// Captures are filled from left to right, and mean nothing after a match has failed.
#pragma once

#include <optional>

#include "engine/base/function_ref.h"
#include "engine/ir/match.h"

namespace zentf::ir::pattern {

using Rest = FunctionRef<bool()>;

inline bool Matches(Value value, const auto& pattern) {
  return value && pattern(value, [] { return true; });
}

// A value of which `test` holds. The test may read what has been captured so far.
inline auto Where(auto test) {
  return [test](Value value, Rest rest) { return test(value) && rest(); };
}

inline auto Capture(Value& slot) {
  return [&slot](Value value, Rest rest) { return (slot = value) && rest(); };
}

inline auto Capture(Value& slot, auto inner) {
  return [&slot, inner](Value value, Rest rest) { return inner(slot = value, rest); };
}

inline auto Equal(const Value& captured) {
  return Where([&captured](Value value) { return value == captured; });
}

inline auto Scalar(float number) {
  return Where([number](Value value) { return ScalarOf(value) == number; });
}

inline auto AnyScalar(float& slot) {
  return Where([&slot](Value value) {
    const std::optional<float> number = ScalarOf(value);
    slot = number.value_or(slot);
    return number.has_value();
  });
}

// A value that has only one reader, so that its node goes when that reader is replaced.
inline auto Sole(auto inner) {
  return [inner](Value value, Rest rest) { return SoleUser(value) && inner(value, rest); };
}

inline auto Either(auto first, auto second) {
  return [=](Value value, Rest rest) { return first(value, rest) || second(value, rest); };
}

constexpr bool Commutes(Opcode opcode) {
  using enum Opcode;
  return opcode == kAdd || opcode == kMul || opcode == kMin || opcode == kMax || opcode == kEqual ||
         opcode == kSquaredDifference;
}

inline bool MatchEach(const Value* /*values*/, Rest rest) { return rest(); }
inline bool MatchEach(const Value* values, Rest rest, const auto& first, const auto&... others) {
  return first(*values, [&] { return MatchEach(values + 1, rest, others...); });
}

// An elementwise node that has not been fused. If the opcode commutes, both orders are tried.
inline auto Op(Opcode opcode, auto... operands) {
  return [=](Value value, Rest rest) {
    const Values* inputs = Match(value, opcode);
    if (inputs == nullptr || inputs->size() != sizeof...(operands)) return false;
    if (MatchEach(inputs->data(), rest, operands...)) return true;
    if constexpr (sizeof...(operands) == 2) {
      const Value swapped[] = {(*inputs)[1], (*inputs)[0]};
      return Commutes(opcode) && MatchEach(swapped, rest, operands...);
    }
    return false;
  };
}

}  // namespace zentf::ir::pattern
