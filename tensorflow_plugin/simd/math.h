// Elementary functions on vectors. Each keeps NaN and has the right limits at infinity. Results
// below the smallest normal float may become zero. Polynomials are minimax fits of relative error.
#pragma once

#include "tensorflow_plugin/simd/vec.h"

namespace zentf::ZENTF_ISA {

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr float kInfinity = __builtin_inff();

ZENTF_INLINE Vec Abs(Vec x) { return FromBits(BitsOf(x) & ~kSignBit); }

ZENTF_INLINE Vec WithSignOf(Vec sign, Vec magnitude) {
  return FromBits((BitsOf(magnitude) & ~kSignBit) | (BitsOf(sign) & kSignBit));
}

ZENTF_INLINE Vec Clamp(Vec x, float low, float high) {
  return Min(Splat(high), Max(Splat(low), x));
}

// NaN if either is.
ZENTF_INLINE Vec MaxOrNan(Vec a, Vec b) { return a != a ? a : Max(a, b); }
ZENTF_INLINE Vec MinOrNan(Vec a, Vec b) { return a != a ? a : Min(a, b); }

// Highest power first.
template <typename... Floats>
ZENTF_INLINE Vec Polynomial(Vec x, float leading, Floats... others) {
  Vec sum = Splat(leading);
  ((sum = MulAdd(sum, x, Splat(others))), ...);
  return sum;
}

// e^x = power * (1 + fraction), for x in [-88, 88.8]. The power is 0 below -87.7, and infinite
// above 88.3.
struct ExpParts {
  Vec power;
  Vec fraction;
};

ZENTF_INLINE ExpParts SplitExp(Vec x) {
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vec biased = MulAdd(x, Splat(1.44269504F), Splat(kRounder));
  const Vec n = biased - kRounder;
  // ln 2 in two pieces, of which the first multiplies exactly.
  const Vec r = MulAdd(n, Splat(2.12194440e-4F), MulAdd(n, Splat(-0.693359375F), x));
  const Vec higher =
      Polynomial(r, 0.00138825097F, 0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F);
  return {FromBits(BitsOf(biased) << 23), MulAdd(higher, r * r, r)};
}

// For x up to 88. Within 2 ULP.
ZENTF_INLINE Vec ExpBelowOverflow(Vec x) {
  const ExpParts parts = SplitExp(Max(Splat(-88), x));
  return parts.power * (parts.fraction + 1);
}

ZENTF_INLINE Vec Exp(Vec x) {
  // Taking 1 from a large x is exact, and lets the results just below overflow come out finite.
  const Vec reduced = ExpBelowOverflow(Min(Splat(88), x > 64 ? x - 1 : x));
  return x > 64 ? reduced * 2.71828183F : reduced;
}

// e^x - 1 for x <= 0, accurate near zero.
ZENTF_INLINE Vec ExpMinusOne(Vec x) {
  const ExpParts parts = SplitExp(Max(Splat(-88), x));
  return MulAdd(parts.power, parts.fraction, parts.power - 1);
}

// Within 4 ULP.
ZENTF_INLINE Vec Tanh(Vec x) {
  const Vec e = ExpMinusOne(Abs(x) * -2);
  return WithSignOf(x, e / (e + 2));
}

// 1 + e^-x. It overflows to infinity just where its reciprocal would be denormal.
ZENTF_INLINE Vec SigmoidDivisor(Vec x) {
  const ExpParts parts = SplitExp(Clamp(-x, -88, 88.7F));
  return MulAdd(parts.power, parts.fraction + 1, Splat(1));
}

// Within 4 ULP.
ZENTF_INLINE Vec Sigmoid(Vec x) { return 1 / SigmoidDivisor(x); }
ZENTF_INLINE Vec Swish(Vec x) { return x / SigmoidDivisor(x); }

ZENTF_INLINE Vec Elu(Vec x) { return x < 0 ? ExpMinusOne(x) : x; }

// max(x, 0) + ln(1 + e), where e = exp(-|x|) and ln(1 + e) = 2 atanh(e / (2 + e)). Within 5 ULP.
ZENTF_INLINE Vec Softplus(Vec x) {
  const Vec e = ExpBelowOverflow(-Abs(x));
  const Vec z = e / (e + 2);
  const Vec ratio = Polynomial(z * z, 0.281783342F, 0.279606014F, 0.400249094F, 0.66666317F, 2.0F);
  return MulAdd(z, ratio, Max(Vec{}, x));
}

// erfc(|x|) = exp(-x^2) t P(t), with t = 1 / (1 + 0.4 |x|). The relative error is 8e-7 plus the
// 6e-8 x^2 that comes from rounding the square.
ZENTF_INLINE Vec ErfcOfAbs(Vec x) {
  const Vec t = 1 / MulAdd(Abs(x), Splat(0.4F), Splat(1));
  const Vec scaled = Polynomial(t, 0.05121544F, -0.292037666F, 0.494422138F, -0.184012294F,
                                0.298318535F, 0.176963195F, 0.229670256F, 0.225459948F);
  return ExpBelowOverflow(-(x * x)) * (t * scaled);
}

ZENTF_INLINE Vec Erfc(Vec x) {
  const Vec tail = ErfcOfAbs(x);
  return x < 0 ? 2 - tail : tail;
}

// Within 4 ULP.
ZENTF_INLINE Vec Erf(Vec x) {
  const Vec ratio = Polynomial(x * x, 7.85386073e-05F, -0.000801019312F, 0.00518832775F,
                               -0.026853811F, 0.112835854F, -0.37612626F, 1.12837911F);
  return Abs(x) < 1 ? x * ratio : WithSignOf(x, 1 - ErfcOfAbs(x));
}

// To nearest, ties to even.
ZENTF_INLINE Vec RoundToBFloat16(Vec x) {
  const Words bits = BitsOf(x);
  return x != x ? Splat(__builtin_nanf(""))
                : FromBits((bits + 0x7fff + (bits >> 16 & 1)) >> 16 << 16);
}

}  // namespace zentf::ZENTF_ISA
