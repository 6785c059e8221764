// The number formats that a user may ask for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "engine/base/reflection.h"

namespace zentf {

// How packed weights are stored.
enum class WeightFormat : uint8_t {
  kFloat,
  kBFloat16,
  kInt8,
  kInt4,
  kFloat16,
  // These follow from the activations, and have no names. See compute/weights/symmetric.h.
  kSymmetric8,
  kSymmetric16,
};
inline constexpr std::string_view kWeightFormatNames[] = {"float32", "bf16", "int8", "int4",
                                                          "float16"};

constexpr std::string_view NameOf(WeightFormat format) {
  const auto index = static_cast<size_t>(format);
  return index < std::size(kWeightFormatNames) ? kWeightFormatNames[index] : "";
}

constexpr bool IsInteger(WeightFormat format) {
  return format == WeightFormat::kInt8 || format == WeightFormat::kInt4;
}

constexpr bool IsSymmetric(WeightFormat format) {
  return format == WeightFormat::kSymmetric8 || format == WeightFormat::kSymmetric16;
}

constexpr int64_t ValuesPerWord(WeightFormat format) {
  constexpr int64_t kByFormat[] = {1, 2, 4, 8, 2, 4, 2};
  return kByFormat[static_cast<int>(format)];
}

// All on which the packed form of a matrix depends.
struct Scheme {
  WeightFormat weights = WeightFormat::kFloat;
  // For activations that are quantised as they come. Both operands are multiplied by a Hadamard
  // matrix along the depth, which leaves their product as it is and spreads their outliers.
  bool rotated = false;
  ZENTF_FIELDS(weights, rotated)

  bool operator==(const Scheme&) const = default;
};

// Sums of bytes could overflow beyond it.
inline constexpr int64_t kMostRotatedDepth = 1 << 16;

// The same for a symmetric filter, whose codes may be as large as 255.
inline constexpr int64_t kMostSymmetricDepth = 1 << 15;

enum class Activations : uint8_t { kFloat, kBFloat16, kInt8, kInt16 };
inline constexpr std::string_view kActivationsNames[] = {"float32", "bf16", "int8", "int16"};

// What the model says of the rows that a matrix multiplies.
enum class RowValues : uint8_t {
  kAny,
  kCast,   // They are first cast to int8.
  kWhole,  // They are codes less their zero point: whole numbers from -255 to 255.
};

constexpr std::string_view NameOf(RowValues values) {
  constexpr std::string_view kNames[] = {"Any", "Cast", "Whole"};
  const auto index = static_cast<size_t>(values);
  return index < std::size(kNames) ? kNames[index] : "";
}

// What a layer may do. compute/weights/scheme.h decides what it does.
struct Precision {
  WeightFormat weights = WeightFormat::kFloat;  // For a large dense layer.
  bool bfloat16 = false;                        // Products may round their operands to it.
  bool integers = false;    // Large dense layers and convolutions quantise their inputs to 8 bits.
  bool shorts = false;      // They quantise both operands to 16 bits.
  bool calibrated = false;  // A convolution is in 8 bits only if its input has a given range.
  ZENTF_FIELDS(weights, bfloat16, integers, shorts, calibrated)

  bool RoundsActivations() const { return bfloat16 || integers || shorts; }

  void Set(Activations activations) {
    bfloat16 = activations == Activations::kBFloat16;
    integers = activations == Activations::kInt8;
    shorts = activations == Activations::kInt16;
  }

  // By the names that users give. A name that is empty or unknown changes nothing.
  void Set(std::string_view weights_name, std::string_view activations_name) {
    for (size_t i = 0; i < std::size(kWeightFormatNames); ++i) {
      if (kWeightFormatNames[i] == weights_name) weights = static_cast<WeightFormat>(i);
    }
    for (size_t i = 0; i < std::size(kActivationsNames); ++i) {
      if (kActivationsNames[i] == activations_name) Set(static_cast<Activations>(i));
    }
  }

  std::string_view ActivationsName() const {
    return kActivationsNames[shorts ? 3 : integers ? 2 : bfloat16 ? 1 : 0];
  }

  Scheme AskedScheme() const {
    return {integers && !IsInteger(weights) ? WeightFormat::kInt8 : weights, integers};
  }
};

// What fewer bits would do for a dense layer with weights of that size.
enum class DenseSize : uint8_t {
  kSmall,  // It stays in the cache, so compressing it would only lose accuracy.
  kLarge,
  kVocabulary,  // So much wider than deep that nothing after it averages out its errors.
};

constexpr DenseSize DenseSizeOf(int64_t depth, int64_t columns) {
  if (std::min(depth, columns) < 64 || depth < ((1 << 16) + columns - 1) / columns)
    return DenseSize::kSmall;
  return columns / 16 >= depth ? DenseSize::kVocabulary : DenseSize::kLarge;
}

}  // namespace zentf
