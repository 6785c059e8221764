#include "engine/compute/weights/scheme.h"

#include <algorithm>
#include <bit>

namespace zentf::compute {

Scheme ChooseScheme(const Precision& asked, const Matrix& weights, int64_t rows) {
  // Up to here, reading the weights is the limit.
  constexpr int64_t kMostRowsBoundByReading = 32;
  const int64_t depth = weights.rows;
  const bool large = IsWorthCompressing(depth, weights.columns);
  if (const Scheme scheme = asked.AskedScheme(); large && scheme.weights != WeightFormat::kFloat) {
    const bool spared = IsInteger(scheme.weights) && ScoresVocabulary(depth, weights.columns);
    return spared ? Scheme{WeightFormat::kFloat16}
                  : Scheme{scheme.weights, scheme.rotated && depth <= kMostRotatedDepth};
  }
  const bool reading = large && rows <= kMostRowsBoundByReading;
  if (asked.bfloat16 && (reading || PairsPay(depth, weights.columns)))
    return {WeightFormat::kBFloat16};
  return {reading && weights.dtype == DType::kHalf ? WeightFormat::kFloat16 : WeightFormat::kFloat};
}

// Language models are mostly published in bfloat16. Loaded as float32, half of their bits are zero.
Scheme Tightened(Scheme chosen, const Matrix& weights) {
  const auto is_short = [](float value) { return (std::bit_cast<uint32_t>(value) & 0xffff) == 0; };
  const bool halves =
      chosen == Scheme() && weights.dtype == DType::kFloat &&
      IsWorthCompressing(weights.rows, weights.columns) &&
      std::all_of(weights.floats(), weights.floats() + weights.rows * weights.columns, is_short);
  return halves ? Scheme{WeightFormat::kBFloat16} : chosen;
}

}  // namespace zentf::compute
