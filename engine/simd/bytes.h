// Conversions between vectors and the narrow integers in memory.
#pragma once

#include <cstring>

#include "engine/simd/math.h"

namespace zentf::ZENTF_ISA {

ZENTF_INLINE Vec ToFloats(Ints values) { return __builtin_convertvector(values, Vec); }

// Both need values that 32 bits can hold.
ZENTF_INLINE Ints TruncatedInts(Vec values) { return __builtin_convertvector(values, Ints); }

#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)

// Ties go to even.
[[gnu::noinline]] inline Ints NearestInts(Vec values) { return TruncatedInts(Round(values)); }

// Always kLanes of them.
[[gnu::noinline]] inline Ints LoadBytes(const uint8_t* from) {
  Ints values;
  for (int i = 0; i < kLanes; ++i) values[i] = from[i];
  return values;
}

// The first `count` lanes, which reach into the last vector. Each is saturated to [0, 255].
template <int kVectors>
[[gnu::noinline]] void StoreBytes(uint8_t* to, const Ints (&values)[kVectors], int count) {
  for (int i = 0; i < count; ++i) {
    const int32_t value = values[i / kLanes][i % kLanes];
    to[i] = static_cast<uint8_t>(value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value);
  }
}

// All the lanes, which 16 bits must hold.
[[gnu::noinline]] inline void StoreShorts(int16_t* to, Ints values) {
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<int16_t>(values[i]);
}

// 2 * kLanes bytes, each less `zero_point`.
[[gnu::noinline]] inline void WidenBytes(const uint8_t* from, int16_t zero_point, int16_t* to) {
  for (int i = 0; i < 2 * kLanes; ++i) to[i] = static_cast<int16_t>(from[i] - zero_point);
}

#elif defined(ZENTF_ISA_AVX2)

ZENTF_INLINE Ints NearestInts(Vec values) {
  return reinterpret_cast<Ints>(_mm256_cvtps_epi32(values));
}

ZENTF_INLINE Ints LoadBytes(const uint8_t* from) {
  return reinterpret_cast<Ints>(
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
}

// The packing instructions work within each half of a vector, which a permutation then undoes.
template <int kVectors>
ZENTF_INLINE void StoreBytes(uint8_t* to, const Ints (&values)[kVectors], int count) {
  static_assert(kVectors <= 2);
  const __m256i shorts = _mm256_packs_epi32(reinterpret_cast<__m256i>(values[0]),
                                            reinterpret_cast<__m256i>(values[kVectors - 1]));
  __m128i bytes =
      _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
  bytes = _mm_shuffle_epi32(bytes, 0b11'01'10'00);
  if (count == kVectors * kLanes) [[likely]] {
    std::memcpy(to, &bytes, kVectors * kLanes);
    return;
  }
  // One byte at a time, since a call to memcpy would make a tile spill its registers.
  _Pragma("GCC unroll 1") for (int i = 0; i < count; ++i, bytes = _mm_srli_si128(bytes, 1)) {
    to[i] = static_cast<uint8_t>(_mm_cvtsi128_si32(bytes));
  }
}

ZENTF_INLINE void StoreShorts(int16_t* to, Ints values) {
  const auto wide = reinterpret_cast<__m256i>(values);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(to),
      _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
}

ZENTF_INLINE void WidenBytes(const uint8_t* from, int16_t zero_point, int16_t* to) {
  const __m256i wide =
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_sub_epi16(wide, _mm256_set1_epi16(zero_point)));
}

#else

ZENTF_INLINE Ints NearestInts(Vec values) {
  return reinterpret_cast<Ints>(_mm512_cvtps_epi32(values));
}

ZENTF_INLINE Ints LoadBytes(const uint8_t* from) {
  return reinterpret_cast<Ints>(
      _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

// The packing instructions work within each quarter of a vector, which a permutation then undoes.
template <int kVectors>
ZENTF_INLINE void StoreBytes(uint8_t* to, const Ints (&values)[kVectors], int count) {
  static_assert(kVectors <= 4);
  const auto at = [&](int v) { return reinterpret_cast<__m512i>(values[v < kVectors ? v : 0]); };
  if constexpr (kVectors == 1) {
    const __m128i bytes = _mm512_cvtusepi32_epi8(_mm512_max_epi32(at(0), __m512i{}));
    return _mm_mask_storeu_epi8(to, static_cast<__mmask16>((1U << count) - 1), bytes);
  }
  const __m512i first = _mm512_packs_epi32(at(0), at(1));
  const __m512i second = kVectors > 2 ? _mm512_packs_epi32(at(2), at(3)) : first;
  const auto order = reinterpret_cast<__m512i>((LaneNumbers() & 3) * 4 + (LaneNumbers() >> 2));
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count),
                          _mm512_permutexvar_epi32(order, _mm512_packus_epi16(first, second)));
}

ZENTF_INLINE void StoreShorts(int16_t* to, Ints values) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_cvtepi32_epi16(reinterpret_cast<__m512i>(values)));
}

ZENTF_INLINE void WidenBytes(const uint8_t* from, int16_t zero_point, int16_t* to) {
  const __m512i wide =
      _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  _mm512_storeu_si512(to, _mm512_sub_epi16(wide, _mm512_set1_epi16(zero_point)));
}

#endif

}  // namespace zentf::ZENTF_ISA
