// The vector type of the instruction set that this file is being compiled for.
//
// Vec, Ints and Words are the compiler's generic vectors, so operators, comparisons and ?: work on
// them. Each back end adds what operators cannot say. Everything lives in zentf::ZENTF_ISA, so that
// the linker never merges code built for different sets.
#pragma once

#include <cstdint>

#include "engine/base/dtype.h"

#if defined(ZENTF_ISA_AVX512) || defined(ZENTF_ISA_AVX512_BF16)
#include "engine/simd/avx512.h"
#elif defined(ZENTF_ISA_AVX2)
#include "engine/simd/avx2.h"
#else
#include "engine/simd/portable.h"
#endif

// Tiles are arrays of vectors, which stay in registers only if every loop over them is unrolled.
#define ZENTF_UNROLL _Pragma("GCC unroll 64")
#define ZENTF_INLINE [[gnu::always_inline]] inline
#define ZENTF_INLINE_LAMBDA __attribute__((always_inline))

namespace zentf::ZENTF_ISA {

using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));
using UnalignedVec = float __attribute__((vector_size(sizeof(Vec)), aligned(4), may_alias));

ZENTF_INLINE Vec Splat(float value) { return value - Vec{}; }  // Subtracting keeps a -0.
ZENTF_INLINE Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
ZENTF_INLINE void Store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }
ZENTF_INLINE Words BitsOf(Vec value) { return reinterpret_cast<Words>(value); }
ZENTF_INLINE Vec FromBits(Words bits) { return reinterpret_cast<Vec>(bits); }
ZENTF_INLINE Vec ToFloats(Words small) {
  return __builtin_convertvector(reinterpret_cast<Ints>(small), Vec);
}

// kLanes values in binary16.
#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)
[[gnu::noinline]] inline Vec LoadHalves(const void* from) {
  Half halves[kLanes];
  __builtin_memcpy(halves, from, sizeof(halves));
  Vec values;
  for (int i = 0; i < kLanes; ++i) values[i] = static_cast<float>(halves[i]);
  return values;
}
[[gnu::noinline]] inline void StoreHalves(Half* to, Vec values) {
  for (int i = 0; i < kLanes; ++i) to[i] = Half::From(values[i]);
}
#elif defined(ZENTF_ISA_AVX2)
ZENTF_INLINE Vec LoadHalves(const void* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}
ZENTF_INLINE void StoreHalves(Half* to, Vec values) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#else
ZENTF_INLINE Vec LoadHalves(const void* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}
ZENTF_INLINE void StoreHalves(Half* to, Vec values) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#endif

// A bit for each lane of a comparison.
ZENTF_INLINE uint32_t BitsFor(Ints truths) {
#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)
  uint32_t bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= static_cast<uint32_t>(truths[i] & 1) << i;
  return bits;
#elif defined(ZENTF_ISA_AVX2)
  return _mm256_movemask_ps(reinterpret_cast<Vec>(truths));
#else
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(truths));
#endif
}

// Stops the compiler from loading `value` again for each use, which would make loads the limit.
ZENTF_INLINE Vec InRegister(Vec value) {
#if defined(__x86_64__) && !defined(ZENTF_SIMDE)
  asm("" : "+v"(value));
#endif
  return value;
}

// sum += a * b, in the sum's own register and in the order written. Left to itself, GCC moves the
// sums of a full tile from register to register, and spills some.
ZENTF_INLINE void Accumulate(Vec& sum, Vec a, Vec b) {
#if defined(__FMA__) && !defined(ZENTF_SIMDE) && !defined(ZENTF_ISA_PORTABLE)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = MulAdd(a, b, sum);
#endif
}

// pointer += step, as one addition. The compiler would otherwise work out every address of an
// unrolled tile beforehand, and keep dozens of them on the stack or in vector registers.
template <typename T>
ZENTF_INLINE void Advance(T*& pointer, int64_t step) {
  pointer += step;
  asm volatile("" : "+r"(pointer));
}

// Stands where a Part could, for a whole vector, so that one loop body serves both.
struct Whole {
  static constexpr int count = kLanes;
};
ZENTF_INLINE Vec Load(const float* from, Whole /*lanes*/) { return Load(from); }
ZENTF_INLINE void Store(float* to, Vec value, Whole /*lanes*/) { Store(to, value); }

// `value` with the lanes outside the part replaced by `filler`.
ZENTF_INLINE Vec Keep(Vec value, Whole /*lanes*/, Vec /*filler*/) { return value; }
ZENTF_INLINE Vec Keep(Vec value, const Part& part, Vec filler) {
  return LaneNumbers() < part.count ? value : filler;
}

// Calls body(index, lanes) for each vector of `count` floats. Nothing beyond them is touched.
template <typename Body>
ZENTF_INLINE void ForEachVector(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(index, Whole());
  if (index < count) body(index, Part(static_cast<int>(count - index)));
}

// Combines the lanes in a tree. The result is in every lane.
template <typename Combine>
ZENTF_INLINE Vec AcrossLanes(Vec value, Combine combine) {
  ZENTF_UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, Permute(value, LaneNumbers() ^ distance));
  }
  return value;
}

ZENTF_INLINE Vec SumOfLanes(Vec value) {
  return AcrossLanes(value, [](Vec a, Vec b) { return a + b; });
}

}  // namespace zentf::ZENTF_ISA
