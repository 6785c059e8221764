// Four lanes in plain C++, for any CPU. It also states what every back end provides.
#pragma once

#include <cstdint>

#define ZENTF_ISA portable

namespace zentf::portable {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

inline Ints LaneNumbers() { return Ints{0, 1, 2, 3}; }

// The first 0 to kLanes lanes. Memory behind the others is not touched, and they load as zero.
struct Part {
  explicit Part(int lanes) : count(lanes) {}
  int count;
};

// Out of line, because unrolled tiles would each hold dozens of copies of these loops.
[[gnu::noinline]] inline Vec Load(const float* from, Part part) {
  Vec value = {};
  for (int i = 0; i < part.count; ++i) value[i] = from[i];
  return value;
}
[[gnu::noinline]] inline void Store(float* to, Vec value, Part part) {
  for (int i = 0; i < part.count; ++i) to[i] = value[i];
}

// a * b + c, rounded once where the CPU can.
inline Vec MulAdd(Vec a, Vec b, Vec c) { return a * b + c; }

// If either is NaN these give b. So Max(0, x) keeps a NaN in x.
inline Vec Max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec Min(Vec a, Vec b) { return a < b ? a : b; }

inline Vec Sqrt(Vec a) {
  for (int i = 0; i < kLanes; ++i) a[i] = __builtin_sqrtf(a[i]);
  return a;
}

inline Vec Permute(Vec a, Ints from) { return Vec{a[from[0]], a[from[1]], a[from[2]], a[from[3]]}; }

inline void Transpose(Vec (&rows)[kLanes]) {
  const Vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
  for (int i = 0; i < kLanes; ++i) rows[i] = Vec{a[i], b[i], c[i], d[i]};
}

}  // namespace zentf::portable
