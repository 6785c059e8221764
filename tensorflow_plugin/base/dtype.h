#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace zentf {

enum class Elements : uint8_t { kFloating, kIntegral, kTruth, kOpaque };

// The types that our ops handle, as X(name, number in TensorFlow's DataType, bytes, elements).
#define ZENTF_DTYPES(X)         \
  X(Float, 1, 4, kFloating)     \
  X(Int32, 3, 4, kIntegral)     \
  X(Int64, 9, 8, kIntegral)     \
  X(Bool, 10, 1, kTruth)        \
  X(BFloat16, 14, 2, kFloating) \
  X(List, 21, 0, kOpaque) /* A TensorList. It exists only inside a region. */

enum class DType : int32_t {
#define ZENTF_ENUMERATE(name, number, ...) k##name = (number),
  ZENTF_DTYPES(ZENTF_ENUMERATE)
#undef ZENTF_ENUMERATE
};

struct DTypeInfo {
  std::string_view name;  // Empty for TensorFlow's other types.
  size_t bytes = 0;
  Elements elements = Elements::kOpaque;
};

constexpr DTypeInfo InfoOf(DType dtype) {
  switch (dtype) {
#define ZENTF_DESCRIBE(name, number, bytes, elements) \
  case DType::k##name:                                \
    return {#name, bytes, Elements::elements};
    ZENTF_DTYPES(ZENTF_DESCRIBE)
#undef ZENTF_DESCRIBE
  }
  return {};
}

constexpr std::string_view NameOf(DType dtype) { return InfoOf(dtype).name; }
constexpr size_t SizeOf(DType dtype) { return InfoOf(dtype).bytes; }
constexpr bool IsIntegral(DType dtype) { return InfoOf(dtype).elements == Elements::kIntegral; }
constexpr bool IsFloating(DType dtype) { return InfoOf(dtype).elements == Elements::kFloating; }

// Whether a tensor of this type can cross a region's boundary.
constexpr bool IsPlain(DType dtype) { return InfoOf(dtype).elements != Elements::kOpaque; }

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
