#include "tensorflow_plugin/base/cpu.h"

#include <unistd.h>

#include <array>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace zentf {
namespace {

#if defined(__x86_64__)

struct Leaf {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// All zeros if the CPU has no such leaf.
Leaf Cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Leaf result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

bool HasAll(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

Isa DetectIsa() {
  if (!HasAll(Cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return Isa::kPortable;
  // The registers that the operating system saves on a context switch.
  constexpr uint32_t kYmmState = 0x06;
  constexpr uint32_t kZmmState = 0xe6;
  uint32_t saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Leaf features = Cpuid(7);
  if (!HasAll(saved, kYmmState) || !HasAll(features.ebx, bit_AVX2)) return Isa::kPortable;
  if (!HasAll(saved, kZmmState) ||
      !HasAll(features.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
    return Isa::kAvx2;
  }
  const bool bf16 = features.eax >= 1 && HasAll(Cpuid(7, 1).eax, bit_AVX512BF16);
  return bf16 ? Isa::kAvx512Bf16 : Isa::kAvx512;
}

std::string BrandName() {
  const std::array leaves = {Cpuid(0x80000002), Cpuid(0x80000003), Cpuid(0x80000004)};
  char text[sizeof(leaves) + 1] = {};
  std::memcpy(text, leaves.data(), sizeof(leaves));
  std::string name = text;
  name.erase(name.find_last_not_of(' ') + 1);
  return name.erase(0, name.find_first_not_of(' '));
}

#endif

Cpu Detect() {
  Cpu cpu;
#if defined(__x86_64__)
  cpu.name = BrandName();
  cpu.isa = DetectIsa();
#endif
#if defined(_SC_LEVEL2_CACHE_SIZE)
  // Hypervisors report nothing or nonsense at times, so only plausible sizes replace the defaults.
  const int64_t l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (l1 >= 16 << 10 && l1 <= 128 << 10) cpu.l1_bytes = l1;
  if (l2 >= 256 << 10 && l2 <= 2 << 20) cpu.l2_bytes = l2;
#endif
  return cpu;
}

}  // namespace

const Cpu& GetCpu() {
  static const Cpu& cpu = *new Cpu(Detect());  // Kernels may still run while the process exits.
  return cpu;
}

}  // namespace zentf
