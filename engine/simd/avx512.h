// AVX-512 F, DQ, BW and VL, with or without BF16. portable.h states what each function means.
#pragma once

#include <cstdint>

#if defined(ZENTF_SIMDE)
#include "engine/simd/avx512_emulation.h"
#else
// GCC 12 takes the deliberately undefined vectors in its own header for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#if defined(ZENTF_ISA_AVX512_BF16) && defined(ZENTF_SIMDE)
#define ZENTF_ISA avx512_bf16_simde
#elif defined(ZENTF_ISA_AVX512_BF16)
#define ZENTF_ISA avx512_bf16
#elif defined(ZENTF_SIMDE)
#define ZENTF_ISA avx512_simde
#else
#define ZENTF_ISA avx512
#endif

namespace zentf::ZENTF_ISA {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
using Vec = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

inline Ints LaneNumbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }

struct Part {
  explicit Part(int lanes) : count(lanes) {}
  uint16_t mask() const { return static_cast<uint16_t>((1U << count) - 1); }
  int count;
};

inline Vec Load(const float* from, const Part& part) {
  return _mm512_maskz_loadu_ps(part.mask(), from);
}
inline void Store(float* to, Vec value, const Part& part) {
  _mm512_mask_storeu_ps(to, part.mask(), value);
}

inline Vec MulAdd(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec Max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
inline Vec Min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
inline Vec Sqrt(Vec a) { return _mm512_sqrt_ps(a); }
inline Vec Permute(Vec a, Ints from) {
  return _mm512_permutexvar_ps(reinterpret_cast<__m512i>(from), a);
}

// Interleaving the two halves of the rows four times is a transpose.
[[gnu::always_inline]] inline void Transpose(Vec (&rows)[kLanes]) {
  const Ints low = (LaneNumbers() >> 1) + (LaneNumbers() & 1) * kLanes;
  const Ints high = low + kLanes / 2;
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Vec zipped[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      const auto from = reinterpret_cast<__m512i>(i % 2 == 0 ? low : high);
      zipped[i] = _mm512_permutex2var_ps(rows[i / 2], from, rows[i / 2 + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

#if defined(ZENTF_ISA_AVX512_BF16)
#define ZENTF_HAS_BFLOAT16

// Each lane of a and b holds two bfloat16 values. Adds both their products to `sum`.
inline void AccumulatePairs(Vec& sum, Vec a, Vec b) {
  sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

// The 32 floats of `first` and `second`, in order, rounded to bfloat16.
inline Vec RoundToPairs(Vec first, Vec second) {
  return reinterpret_cast<Vec>(_mm512_cvtne2ps_pbh(second, first));
}
#endif

}  // namespace zentf::ZENTF_ISA
