#include "engine/compute/weights/scheme.h"

#include <algorithm>
#include <bit>

#include "engine/compute/integers/symmetric_gemm.h"
#include "engine/compute/products/integer_gemm.h"
#include "engine/compute/products/plan_gemm.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// Whether this CPU multiplies bfloat16, and a matrix is large enough to repay rounding the rows.
// Pairs save a row one cycle for each 64 weights, and to round it takes ten cycles or more.
bool PairsPay(int64_t depth, int64_t columns) {
  constexpr int64_t kLeastWeights = 1536;
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  return kernels.gemm.multiply_pairs != nullptr && depth >= 16 && columns >= kernels.lanes &&
         depth * columns >= kLeastWeights;
}

// Up to here, reading the weights is the limit.
constexpr int64_t kMostRowsBoundByReading = 32;

// For a product that the multipliers limit.
constexpr int64_t kManyRows = 96;

}  // namespace

Scheme ChooseScheme(const Precision& asked, const Matrix& weights, int64_t rows) {
  const int64_t depth = weights.rows;
  const DenseSize size = DenseSizeOf(depth, weights.columns);
  const bool large = size != DenseSize::kSmall;
  if (large && asked.shorts && !IsInteger(asked.weights)) {
    const double cycles = ProductCycles(kManyRows, depth, weights.columns) / kManyRows;
    if (const auto format = ChooseIntegers(asked, {depth, weights.columns, depth, cycles}))
      return {*format};
  }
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

double SpeedUpOf(WeightFormat format) {
  const microkernels::Kernels& kernels = microkernels::ActiveKernels();
  const auto [bytes, shorts] = IntegerSpeedUpsOf(kernels.lanes, !kernels.symmetric.adds_pairs);
  return format == WeightFormat::kSymmetric8 ? bytes : shorts;
}

std::optional<WeightFormat> ChooseIntegers(const Precision& asked, const RowOfLayer& row) {
  constexpr double kCyclesToScaleVector = 1;
  // Such a layer spends its time on writing floats, so bytes would gain little over shorts. And its
  // few terms average out few errors.
  constexpr int64_t kMostDepthOfThinLayer = 64;
  if (!asked.shorts && (!asked.integers || asked.calibrated || row.depth > kMostSymmetricDepth))
    return std::nullopt;
  const WeightFormat format = asked.shorts || row.depth <= kMostDepthOfThinLayer
                                  ? WeightFormat::kSymmetric16
                                  : WeightFormat::kSymmetric8;
  const double cycles =
      ProductCycles(kManyRows, row.depth, row.columns) / kManyRows / SpeedUpOf(format) +
      QuantisingCycles(format, row.new_inputs) +
      kCyclesToScaleVector *
          static_cast<double>(CeilDiv(row.columns, microkernels::ActiveKernels().lanes));
  return cycles * kLeastIntegerGain <= row.float_cycles ? std::optional(format) : std::nullopt;
}

bool KeepsWidenedCopy(const Precision& asked, RowValues values, const PackedMatrix& weights,
                      int64_t rows) {
  return rows > kMostRowsBoundByReading && IsInteger(weights.format) &&
         ChooseArithmetic(asked, values, weights) == Arithmetic::kWidened;
}

bool HasRoomForWidenedCopy(const PackedMatrix& weights) {
  constexpr size_t kMostWeightBytes = 48 << 20;  // A tenth of what TensorFlow itself takes.
  return LiveWeightBytes() + weights.depth * weights.padded_columns() * sizeof(float) <=
         kMostWeightBytes;
}

// Whole numbers need the lists that only the kernel for bytes has, and 255 * 255 * depth must fit.
RowValues AsIntegers(RowValues known, const PackedMatrix& weights) {
  const bool takes_whole = weights.format == WeightFormat::kInt8 && weights.layout.exact &&
                           weights.depth <= kMostSymmetricDepth;
  return known == RowValues::kWhole && !takes_whole ? RowValues::kAny : known;
}

Arithmetic ChooseArithmetic(const Precision& asked, RowValues values, const PackedMatrix& weights) {
  const bool are_integers = AsIntegers(values, weights) != RowValues::kAny;
  if ((asked.integers || are_integers || weights.rotated) && CanMultiplyIntegers(weights))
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
