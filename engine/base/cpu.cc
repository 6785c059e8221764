#include "engine/base/cpu.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#if defined(__x86_64__)
#include "engine/base/x86_features.h"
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

X86Features ReadFeatures() {
  const Leaf extended = Cpuid(7);
  X86Features features = {Cpuid(1).ecx, extended.ebx, extended.eax >= 1 ? Cpuid(7, 1).eax : 0};
  // Without OSXSAVE, xgetbv is itself an illegal instruction.
  if ((features.basic & bit_OSXSAVE) != 0) {
    asm volatile("xgetbv" : "=a"(features.saved) : "c"(0) : "edx");
  }
  return features;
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
  cpu.isa = BestIsa(ReadFeatures());
  cpu.vnni = cpu.isa >= Isa::kAvx512 && (Cpuid(7).ecx & bit_AVX512VNNI) != 0;
  constexpr uint32_t kZen1And2 = 0x17;
  const uint32_t signature = Cpuid(1).eax;
  cpu.one_integer_multiplier = (signature >> 8 & 0xf) + (signature >> 20 & 0xff) == kZen1And2;
  if (!cpu.vnni) cpu.isa = std::min(cpu.isa, Isa::kAvx512);  // A hypervisor could hide just that.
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

Cpu& TheCpu() {
  static Cpu& cpu = *new Cpu(Detect());  // Kernels may still run while the process exits.
  return cpu;
}

}  // namespace

const Cpu& GetCpu() { return TheCpu(); }

// The rates of bare tiles. Those without VNNI and with 256 bits were measured on Zen 3.
IntegerSpeedUps IntegerSpeedUpsOf(int lanes, bool vnni) {
  if (vnni) return {4, 2};
  if (lanes == 16) return {1.3, 1};  // Only two ports take such vectors.
  if (lanes == 8 && !GetCpu().one_integer_multiplier) return {1.9, 1.65};
  return {};
}

void UseCaches(int64_t l1_bytes, int64_t l2_bytes) {
  TheCpu().l1_bytes = l1_bytes;
  TheCpu().l2_bytes = l2_bytes;
}

}  // namespace zentf
