#include "engine/compute/weights/scheme.h"

#include <algorithm>
#include <bit>

#include "engine/compute/products/integer_gemm.h"

namespace zentf::compute {
namespace {

// Whether this CPU multiplies bfloat16, and a matrix is large enough to repay rounding the rows.
bool PairsPay(int64_t depth, int64_t columns) {
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  return kernels.gemm.multiply_pairs != nullptr && depth >= 32 &&
         columns >= int64_t{kernels.gemm.panel_vectors} * kernels.lanes;
}

}  // namespace

Scheme ChooseScheme(const Precision& asked, const Matrix& weights, int64_t rows) {
  // Up to here, reading the weights is the limit.
  constexpr int64_t kMostRowsBoundByReading = 32;
  const int64_t depth = weights.rows;
  const DenseSize size = DenseSizeOf(depth, weights.columns);
  const bool large = size != DenseSize::kSmall;
  if (const Scheme scheme = asked.AskedScheme(); large && scheme.weights != WeightFormat::kFloat) {
    const bool spared = IsInteger(scheme.weights) && size == DenseSize::kVocabulary;
    return spared ? Scheme{WeightFormat::kFloat16}
                  : Scheme{scheme.weights, scheme.rotated && depth <= kMostRotatedDepth};
  }
  const bool reading = large && rows <= kMostRowsBoundByReading;
  if (asked.bfloat16 && (reading || PairsPay(depth, weights.columns)))
    return {WeightFormat::kBFloat16};
  return {reading && weights.dtype == DType::kHalf ? WeightFormat::kFloat16 : WeightFormat::kFloat};
}

Scheme ChooseFilterScheme(const Precision& asked, int64_t depth, int64_t columns) {
  return {asked.bfloat16 && PairsPay(depth, columns) ? WeightFormat::kBFloat16
                                                     : WeightFormat::kFloat};
}

Arithmetic ChooseArithmetic(const Precision& asked, bool casts, const PackedMatrix& weights) {
  if ((asked.integers || casts || weights.rotated) && CanMultiplyIntegers(weights))
    return Arithmetic::kIntegers;
  return ChooseFloatArithmetic(asked.bfloat16, weights);
}

Arithmetic ChooseFloatArithmetic(bool may_round, const PackedMatrix& weights) {
  if (weights.format == WeightFormat::kFloat) return Arithmetic::kFloats;
  const bool pairs = may_round && weights.format == WeightFormat::kBFloat16 &&
                     microkernels::ActiveKernels().gemm.multiply_pairs != nullptr;
  return pairs ? Arithmetic::kPairs : Arithmetic::kWidened;
}

// Language models are mostly published in bfloat16. Loaded as float32, half of their bits are zero.
Scheme Tightened(Scheme chosen, const Matrix& weights) {
  const auto is_short = [](float value) { return (std::bit_cast<uint32_t>(value) & 0xffff) == 0; };
  const bool halves =
      chosen == Scheme() && weights.dtype == DType::kFloat &&
      DenseSizeOf(weights.rows, weights.columns) != DenseSize::kSmall &&
      std::all_of(weights.floats(), weights.floats() + weights.rows * weights.columns, is_short);
  return halves ? Scheme{WeightFormat::kBFloat16} : chosen;
}

}  // namespace zentf::compute
