// What the processor offers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace zentf {

// Each includes those before it.
enum class Isa { kPortable, kAvx2, kAvx512, kAvx512Bf16 };

inline constexpr std::string_view kIsaNames[] = {"portable", "avx2", "avx512", "avx512_bf16"};

inline std::string_view NameOf(Isa isa) { return kIsaNames[static_cast<int>(isa)]; }

struct Cpu {
  std::string name = "unknown";
  Isa isa = Isa::kPortable;  // The best that both the CPU and the operating system support.
  bool vnni = false;         // It has AVX-512's, which is no rung of that ladder.
  bool one_integer_multiplier = false;  // Zen 1 and Zen 2 have two for floats.
  // One core's data caches, in bytes. The defaults are Zen 2's and Zen 3's.
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;
};

const Cpu& GetCpu();

// How many times as fast as float32 this CPU multiplies integers, in vectors of so many lanes.
struct IntegerSpeedUps {
  double bytes = 1;
  double shorts = 1;
};
IntegerSpeedUps IntegerSpeedUpsOf(int lanes, bool vnni);

// A smaller speed-up is not worth any accuracy.
inline constexpr double kLeastIntegerGain = 1.1;

// For tests, whose plans must not depend on the machine. No kernel may be running.
void UseCaches(int64_t l1_bytes, int64_t l2_bytes);

}  // namespace zentf
