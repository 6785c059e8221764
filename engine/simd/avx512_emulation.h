// For tests only: the AVX-512 intrinsics through SIMDe, so that any CPU runs that very source.
#pragma once

#pragma GCC diagnostic ignored "-Wpsabi"  // No 512-bit vector leaves its own object file.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/sqrt.h>

#include <cstdint>
#include <cstring>

#include "engine/base/dtype.h"

// Out of line, because an unrolled tile would hold hundreds of copies and take minutes to compile.
#define ZENTF_EMULATED [[gnu::noinline, maybe_unused]] static

namespace zentf::emulation {

ZENTF_EMULATED simde__m512 MulAdd(const simde__m512& a, const simde__m512& b,
                                  const simde__m512& c) {
  return simde_mm512_fmadd_ps(a, b, c);
}

ZENTF_EMULATED simde__m512 Max(const simde__m512& a, const simde__m512& b) {
  return simde_mm512_max_ps(a, b);
}
ZENTF_EMULATED simde__m512 Min(const simde__m512& a, const simde__m512& b) {
  return simde_mm512_min_ps(a, b);
}

ZENTF_EMULATED simde__m512 DotPairs(const simde__m512& sum, const simde__m512bh& a,
                                    const simde__m512bh& b) {
  return simde_mm512_dpbf16_ps(sum, a, b);
}

// SIMDe 0.7 lacks the next three, and later releases read the masked-off lanes.
ZENTF_EMULATED simde__m512 MaskedLoad(uint16_t mask, const float* from) {
  simde__m512 value = simde_mm512_setzero_ps();
  std::memcpy(&value, from, __builtin_popcount(mask) * sizeof(float));
  return value;
}

ZENTF_EMULATED void MaskedStore(float* to, uint16_t mask, const simde__m512& value) {
  std::memcpy(to, &value, __builtin_popcount(mask) * sizeof(float));
}

ZENTF_EMULATED simde__m512 RoundToPairs(simde__m512 high, simde__m512 low) {
  BFloat16 halves[32];
  for (int i = 0; i < 32; ++i) halves[i] = BFloat16::From(i < 16 ? low[i] : high[i - 16]);
  std::memcpy(&low, halves, sizeof(low));
  return low;
}

}  // namespace zentf::emulation

#undef _mm512_fmadd_ps
#undef _mm512_max_ps
#undef _mm512_min_ps
#undef _mm512_dpbf16_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtne2ps_pbh
#define _mm512_fmadd_ps zentf::emulation::MulAdd
#define _mm512_max_ps zentf::emulation::Max
#define _mm512_min_ps zentf::emulation::Min
#define _mm512_dpbf16_ps zentf::emulation::DotPairs
#define _mm512_maskz_loadu_ps zentf::emulation::MaskedLoad
#define _mm512_mask_storeu_ps zentf::emulation::MaskedStore
#define _mm512_cvtne2ps_pbh zentf::emulation::RoundToPairs
