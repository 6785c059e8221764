#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace zentf {

// The element types that our ops handle, numbered as in TensorFlow's DataType.
enum class DType : int32_t {
  kFloat = 1,
  kInt32 = 3,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kList = 21,  // A TensorList. It exists only inside a region.
};

constexpr bool IsIntegral(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }
constexpr bool IsFloating(DType dtype) {
  return dtype == DType::kFloat || dtype == DType::kBFloat16;
}

constexpr size_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return 1;
    case DType::kBFloat16:
      return 2;
    case DType::kFloat:
    case DType::kInt32:
      return 4;
    default:
      return 8;
  }
}

// The upper half of a float.
struct BFloat16 {
  uint16_t bits;

  // Rounds to nearest, ties to even. NaN stays NaN.
  static BFloat16 From(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    if (value != value) return {static_cast<uint16_t>(wide >> 16 | 0x40)};
    return {static_cast<uint16_t>((wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace zentf
