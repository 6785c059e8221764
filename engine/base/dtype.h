#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace zentf {

enum class Elements : uint8_t { kFloating, kIntegral, kByte, kTruth, kComplex, kOpaque };

// The types that our ops handle, as X(name, number in TensorFlow's DataType, bytes, elements).
#define ZENTF_DTYPES(X)                                                                           \
  X(Float, 1, 4, kFloating)                                                                       \
  X(Int32, 3, 4, kIntegral)                                                                       \
  X(UInt8, 4, 1, kByte)                                                                           \
  X(Int8, 6, 1, kByte)                                                                            \
  X(Complex, 8, 8, kComplex) /* Two floats. Arithmetic is on its parts; see schema::ToComplex. */ \
  X(Int64, 9, 8, kIntegral)                                                                       \
  X(Bool, 10, 1, kTruth)                                                                          \
  X(BFloat16, 14, 2, kFloating)                                                                   \
  X(Half, 19, 2, kFloating)                                                                       \
  X(List, 21, 0, kOpaque)   /* A TensorList. It exists only inside a region. */                   \
  X(Codes, 98, 0, kOpaque)  /* Likewise. Bytes with their levels; see schema::Quantise. */        \
  X(Packed, 99, 0, kOpaque) /* Likewise. A matrix as the kernels read it; not TensorFlow's. */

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
constexpr bool IsNarrowFloat(DType dtype) { return IsFloating(dtype) && dtype != DType::kFloat; }

// Codes and pixels. They are never sizes or indices.
constexpr bool IsByte(DType dtype) { return InfoOf(dtype).elements == Elements::kByte; }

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

// IEEE's binary16.
struct Half {
  static constexpr float kOverflow = 65520;  // From here on, a float rounds to infinity.

  uint16_t bits;

  // Rounds to nearest, ties to even. Adding 0.5 leaves a denormal's digits in the low bits.
  static Half From(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value) & 0x7fffffff;
    const auto size = std::bit_cast<float>(wide);
    const uint32_t rounded = value != value      ? 0x7e00
                             : size >= kOverflow ? 0x7c00
                             : size < 0x1p-14F
                                 ? std::bit_cast<uint32_t>(size + 0.5F) & 0x7ff
                                 : (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    return {static_cast<uint16_t>(rounded | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000))};
  }
  explicit operator float() const {
    const uint32_t size = bits & 0x7fffU;
    const uint32_t wide = size < 0x400
                              ? std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F)
                              : (size << 13) + ((size < 0x7c00 ? 112U : 224U) << 23);
    return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
  }
};

}  // namespace zentf
