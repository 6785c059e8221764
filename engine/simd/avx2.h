// AVX2 with FMA. portable.h states what each function means.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define ZENTF_ISA avx2

namespace zentf::avx2 {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
using Vec = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

inline Ints LaneNumbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }

struct Part {
  explicit Part(int lanes) : count(lanes) {}
  __m256i mask() const { return reinterpret_cast<__m256i>(LaneNumbers() < count); }
  int count;
};

inline Vec Load(const float* from, const Part& part) {
  return _mm256_maskload_ps(from, part.mask());
}

// In pieces: Zen 1 to 3 take more than 40 micro-operations for a masked store.
inline void Store(float* to, Vec value, const Part& part) {
  if (part.count == kLanes) return _mm256_storeu_ps(to, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if ((part.count & 4) != 0) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
  if ((part.count & 2) != 0) {
    _mm_storel_pi(reinterpret_cast<__m64*>(to), rest);
    rest = _mm_movehl_ps(rest, rest);
    to += 2;
  }
  if ((part.count & 1) != 0) _mm_store_ss(to, rest);
}

inline Vec MulAdd(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec Max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec Min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
inline Vec Sqrt(Vec a) { return _mm256_sqrt_ps(a); }
inline Vec Permute(Vec a, Ints from) {
  return _mm256_permutevar8x32_ps(a, reinterpret_cast<__m256i>(from));
}

[[gnu::always_inline]] inline void Transpose(Vec (&rows)[kLanes]) {
  Vec quads[kLanes];
#pragma GCC unroll 2
  for (int i = 0; i < kLanes; i += 4) {
    const Vec low01 = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    const Vec high01 = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    const Vec low23 = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const Vec high23 = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
    quads[i] = _mm256_shuffle_ps(low01, low23, 0x44);
    quads[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
    quads[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
    quads[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

}  // namespace zentf::avx2
