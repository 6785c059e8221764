#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "engine/base/error.h"
#include "engine/microkernels/kernels.h"
#include "engine/steps/codes.h"
#include "engine/steps/map.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

// Apart from Truth, which is a uint8_t too.
enum class Unsigned : uint8_t {};
constexpr DType DTypeOf(Unsigned /*element*/) { return DType::kUInt8; }

template <typename T>
constexpr bool kIsNarrowFloat = std::is_same_v<T, BFloat16> || std::is_same_v<T, Half>;

void WithCastable(DType dtype, const auto& use) {
  WithElement<float, BFloat16, Half, int8_t, Unsigned, int32_t, int64_t, Truth>(
      dtype, use, "Cannot cast type ", static_cast<int>(dtype));
}

template <typename To, typename From>
To Converted(From value) {
  if constexpr (kIsNarrowFloat<From>) {
    return Converted<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<From, Unsigned>) {
    return Converted<To>(static_cast<int32_t>(value));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To::From(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Truth>) {
    return value != 0;
  } else if constexpr (sizeof(To) == 1) {
    constexpr int32_t kLowest = std::is_same_v<To, int8_t> ? INT8_MIN : 0;
    int32_t whole = Converted<int32_t>(value);
    if constexpr (std::is_same_v<From, float>) whole = std::clamp(whole, kLowest, kLowest + 255);
    return static_cast<To>(static_cast<uint8_t>(whole));
  } else if constexpr (std::is_same_v<From, float> && std::is_integral_v<To>) {
    constexpr To kLowest = std::numeric_limits<To>::min();
    return std::abs(value) < -static_cast<float>(kLowest) ? static_cast<To>(value) : kLowest;
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void ConvertBy(void (*kernel)(const From*, int64_t, To*), const Context& context,
               const Tensor& source, const Tensor& target) {
  constexpr double kCyclesPerElement = 0.5;  // An estimate, for six bytes through L2.
  context.ParallelRanges(target.size(), kCyclesPerElement, [&](Range range) {
    kernel(source.as<From>() + range.begin, range.size(), target.as<To>() + range.begin);
  });
}

}  // namespace

void ConvertInto(const Context& context, const Tensor& source, const Tensor& target) {
  // Without the CPU's own instructions, these two would take several cycles for each element.
  const microkernels::PackKernels& pack = microkernels::ActiveKernels().pack;
  if (source.dtype == DType::kHalf && target.dtype == DType::kFloat)
    return ConvertBy(pack.widen_halves, context, source, target);
  if (source.dtype == DType::kFloat && target.dtype == DType::kHalf)
    return ConvertBy(pack.round_to_halves, context, source, target);
  WithCastable(source.dtype, [&]<typename From>(From) {
    WithCastable(target.dtype, [&]<typename To>(To) {
      Map(context, target, [](From value) { return Converted<To>(value); }, Blocks<From>(source));
    });
  });
}

Tensor Convert(const Context& context, const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  if (tensor.dtype == DType::kCodes) return Convert(context, Dequantised(context, tensor), dtype);
  Tensor result = Tensor::Allocate(context, dtype, tensor.shape);
  ConvertInto(context, tensor, result);
  return result;
}

Operator Make(const schema::Cast& cast) {
  return [cast](const Context& context, Inputs inputs, Outputs outputs) {
    outputs[0] = Convert(context, inputs[0], cast.dtype);
  };
}

Operator Make(const schema::Bitcast& bitcast) {
  return [bitcast](const Context& /*context*/, Inputs inputs, Outputs outputs) {
    Require(SizeOf(inputs[0].dtype) == SizeOf(bitcast.dtype), "Cannot bitcast ",
            NameOf(inputs[0].dtype), " to ", NameOf(bitcast.dtype));
    outputs[0] = inputs[0].View(inputs[0].shape);
    outputs[0].dtype = bitcast.dtype;
  };
}

}  // namespace zentf::steps
