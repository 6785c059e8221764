// Sums of products of small integers. Each lane of an operand is a word of four bytes or two
// shorts. The assembly keeps each sum in its own register, as Accumulate does.
#pragma once

#include "engine/simd/vec.h"

namespace zentf::ZENTF_ISA {

ZENTF_INLINE Ints SplatWord(int32_t word) { return Ints{} + word; }
ZENTF_INLINE Ints IntsOf(Vec bits) { return reinterpret_cast<Ints>(bits); }

#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)

// What the instructions below do, lane by lane. Out of line, because tiles are unrolled.
template <int kBits>
Ints Field(Ints words, int index, bool is_signed) {
  const Words top = reinterpret_cast<Words>(words) << (32 - kBits * (index + 1));
  return is_signed ? reinterpret_cast<Ints>(top) >> (32 - kBits)
                   : reinterpret_cast<Ints>(top >> (32 - kBits));
}

// A sum wraps, as the instructions' does.
ZENTF_INLINE void AddWrapping(Ints& sums, Ints more) {
  sums = reinterpret_cast<Ints>(reinterpret_cast<Words>(sums) + reinterpret_cast<Words>(more));
}

[[gnu::noinline]] inline void AccumulateBytes(Ints& sums, Ints codes, Ints a) {
  for (int i = 0; i < 4; ++i) AddWrapping(sums, Field<8>(codes, i, false) * Field<8>(a, i, true));
}

[[gnu::noinline]] inline void AccumulateBytesInHalves(Ints& sums, const Ints& codes,
                                                      const Ints& a) {
  Words halves[2];
  for (int half = 0; half < 2; ++half) {
    Ints pair = {};
    for (int i = 2 * half; i < 2 * half + 2; ++i)
      pair += Field<8>(codes, i, false) * Field<8>(a, i, true);
    pair = pair > INT16_MAX ? SplatWord(INT16_MAX) : pair < INT16_MIN ? SplatWord(INT16_MIN) : pair;
    halves[half] = reinterpret_cast<Words>(pair + Field<16>(sums, half, true));
  }
  sums = reinterpret_cast<Ints>((halves[0] & 0xffff) | halves[1] << 16);
}

ZENTF_INLINE Ints SumOfHalves(Ints words) { return Field<16>(words, 0, true) + (words >> 16); }

[[gnu::noinline]] inline void AccumulateBytesByPairs(Ints& sums, Ints codes, Ints a) {
  Ints pairs = {};
  AccumulateBytesInHalves(pairs, codes, a);
  AddWrapping(sums, SumOfHalves(pairs));
}

[[gnu::noinline]] inline void AccumulateShorts(Ints& sums, Ints a, Ints b) {
  for (int i = 0; i < 2; ++i) AddWrapping(sums, Field<16>(a, i, true) * Field<16>(b, i, true));
}

inline void AccumulateShortsByPairs(Ints& sums, Ints a, Ints b) { AccumulateShorts(sums, a, b); }

#else

// Of unsigned codes and signed bytes. It needs VNNI.
ZENTF_INLINE void AccumulateBytes(Ints& sums, Ints codes, Ints a) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(a));
}

// The same into two 16-bit sums for each lane, which hold only eight steps of 4-bit codes.
ZENTF_INLINE void AccumulateBytesInHalves(Ints& sums, Ints codes, Ints a) {
  Ints products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+v"(sums), "=&v"(products)
               : "v"(codes), "v"(a));
}

ZENTF_INLINE Ints SumOfHalves(Ints words) {
  asm("vpmaddwd %1, %0, %0" : "+v"(words) : "vm"(SplatWord(0x10001)));
  return words;
}

// AccumulateBytes without VNNI. The sum of each pair of products must fit 16 bits.
ZENTF_INLINE void AccumulateBytesByPairs(Ints& sums, Ints codes, Ints a) {
  // In memory, since a tile leaves no register for it.
  static constexpr Ints kOnes = Ints{} + 0x10001;
  Ints products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sums), "=&v"(products)
               : "v"(codes), "v"(a), "m"(kOnes));
}

// Of signed shorts. It needs VNNI.
ZENTF_INLINE void AccumulateShorts(Ints& sums, Ints a, Ints b) {
  asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}

ZENTF_INLINE void AccumulateShortsByPairs(Ints& sums, Ints a, Ints b) {
  Ints products;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sums), "=&v"(products)
               : "v"(a), "v"(b));
}

#endif

}  // namespace zentf::ZENTF_ISA
