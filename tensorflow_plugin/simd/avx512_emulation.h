// For tests only: the AVX-512 intrinsics through SIMDe, so that any CPU runs that very source.
#pragma once

#pragma GCC diagnostic ignored "-Wpsabi"  // No 512-bit vector leaves its own object file.

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstdint>
#include <cstring>

#include "tensorflow_plugin/base/dtype.h"

// SIMDe 0.7 lacks these three, and later releases read the masked-off lanes.
namespace zentf::emulation {

static inline simde__m512 MaskedLoad(uint16_t mask, const float* from) {
  simde__m512 value = simde_mm512_setzero_ps();
  std::memcpy(&value, from, __builtin_popcount(mask) * sizeof(float));
  return value;
}

static inline void MaskedStore(float* to, uint16_t mask, simde__m512 value) {
  std::memcpy(to, &value, __builtin_popcount(mask) * sizeof(float));
}

static inline simde__m512 RoundToPairs(simde__m512 high, simde__m512 low) {
  BFloat16 halves[32];
  for (int i = 0; i < 32; ++i) halves[i] = BFloat16::From(i < 16 ? low[i] : high[i - 16]);
  std::memcpy(&low, halves, sizeof(low));
  return low;
}

}  // namespace zentf::emulation

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtne2ps_pbh
#define _mm512_maskz_loadu_ps zentf::emulation::MaskedLoad
#define _mm512_mask_storeu_ps zentf::emulation::MaskedStore
#define _mm512_cvtne2ps_pbh zentf::emulation::RoundToPairs
