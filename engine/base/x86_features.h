// Which instruction set an x86 processor and its operating system allow.
#pragma once

#include <cpuid.h>

#include <cstdint>

#include "engine/base/cpu.h"

namespace zentf {

struct X86Features {
  uint32_t basic = 0;     // CPUID leaf 1, ECX.
  uint32_t extended = 0;  // Leaf 7, EBX.
  uint32_t newer = 0;     // Leaf 7, subleaf 1, EAX.
  uint32_t saved = 0;     // XCR0: the registers that the operating system saves on a switch.
};

constexpr Isa BestIsa(const X86Features& features) {
  constexpr uint32_t kYmmState = 0x06;
  constexpr uint32_t kZmmState = 0xe6;
  const auto has = [](uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; };
  if (!has(features.basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
      !has(features.saved, kYmmState) || !has(features.extended, bit_AVX2)) {
    return Isa::kPortable;
  }
  if (!has(features.saved, kZmmState) ||
      !has(features.extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
    return Isa::kAvx2;
  }
  return has(features.newer, bit_AVX512BF16) ? Isa::kAvx512Bf16 : Isa::kAvx512;
}

}  // namespace zentf
