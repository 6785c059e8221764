// Elementary functions on vectors. Each keeps NaN and has the right limits at infinity. Results
// below the smallest normal float may become zero, except Exp's. Polynomials are minimax fits of
// relative error.
#pragma once

#include "engine/simd/vec.h"

namespace zentf::ZENTF_ISA {

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLeastNormal = 0x1p-126F;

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

// Within 2 ULP. An infinity wins over a NaN, as in C.
ZENTF_INLINE Vec Hypot(Vec a, Vec b) {
  const Vec larger = MaxOrNan(Abs(a), Abs(b)), ratio = Min(Abs(a), Abs(b)) / larger;
  const Vec length = larger == 0 ? larger : larger * Sqrt(MulAdd(ratio, ratio, Splat(1)));
  return (Abs(a) == kInfinity) | (Abs(b) == kInfinity) ? Splat(kInfinity) : length;
}

// Highest power first.
template <typename... Floats>
ZENTF_INLINE Vec Polynomial(Vec x, float leading, Floats... others) {
  Vec sum = Splat(leading);
  ((sum = MulAdd(sum, x, Splat(others))), ...);
  return sum;
}

// e^x 2^shift = power * (1 + fraction). With no shift, x must be in [-88, 88.8], and the power is 0
// below -87.7 and infinite above 88.3. A shift moves those bounds down by as many times ln 2.
struct ExpParts {
  Vec power;
  Vec fraction;
};

ZENTF_INLINE ExpParts SplitExp(Vec x, Vec shift = Vec{}) {
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  const Vec rounder = shift + (0x1.8p23F + 127);
  const Vec biased = MulAdd(x, Splat(1.44269504F), rounder);
  const Vec n = biased - rounder;
  // ln 2 in two pieces, of which the first multiplies exactly.
  const Vec r = MulAdd(n, Splat(2.12194440e-4F), MulAdd(n, Splat(-0.693359375F), x));
  const Vec higher =
      Polynomial(r, 0.00138825097F, 0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F);
  return {FromBits(BitsOf(biased) << 23), MulAdd(higher, r * r, r)};
}

// For x up to 88. Within 2 ULP.
ZENTF_INLINE Vec ExpBelowOverflow(Vec x) {
  const ExpParts parts = SplitExp(Max(Splat(-88), x));
  return MulAdd(parts.power, parts.fraction, parts.power);
}

// Times 2^24, every denormal is normal. And from this x down, e^x rounds to 0.
inline constexpr int kDenormalShift = 24;
inline constexpr float kDenormalScale = 1 << kDenormalShift;
inline constexpr float kLeastExponent = -104.7F;

// e^x times kDenormalScale, for x up to 71. Within 2 ULP.
ZENTF_INLINE Vec ScaledExp(Vec x) {
  const ExpParts parts = SplitExp(Max(Splat(kLeastExponent), x), Splat(kDenormalShift));
  return MulAdd(parts.power, parts.fraction, parts.power);
}

// The shifts let the results just below overflow come out finite, and the denormal ones not as 0.
ZENTF_INLINE Vec Exp(Vec x) {
  const ExpParts parts =
      SplitExp(Clamp(x, kLeastExponent, 89), x > 0 ? Splat(-1) : Splat(kDenormalShift));
  return parts.power * (parts.fraction + 1) * (x > 0 ? Splat(2) : Splat(1 / kDenormalScale));
}

// e^x - 1 for x up to 88, accurate near zero.
ZENTF_INLINE Vec ExpMinusOne(Vec x) {
  const ExpParts parts = SplitExp(Max(Splat(-88), x));
  return MulAdd(parts.power, parts.fraction, parts.power - 1);
}

// Within 4 ULP.
ZENTF_INLINE Vec Expm1(Vec x) { return x > 64 ? Exp(x) : WithSignOf(x, ExpMinusOne(x)); }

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

// From 2^23 on, every float is whole.
ZENTF_INLINE Vec Round(Vec x) {
#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)
  return Abs(x) < 0x1p23F ? WithSignOf(x, Abs(x) + 0x1p23F - 0x1p23F) : x;
#elif defined(ZENTF_ISA_AVX2)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#endif
}

ZENTF_INLINE Vec Floor(Vec x) {
#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)
  return Round(x) > x ? Round(x) - 1 : Round(x);
#elif defined(ZENTF_ISA_AVX2)
  return _mm256_floor_ps(x);
#else
  return _mm512_roundscale_ps(x, _MM_FROUND_FLOOR);
#endif
}

ZENTF_INLINE Vec Truncate(Vec x) {
  const Vec held = Abs(x) < 0x1p31F ? x : Splat(-0x1p31F);
  return __builtin_convertvector(__builtin_convertvector(held, Ints), Vec);
}

// A positive, normal x is 2^exponent * fraction, with a fraction between the roots of 1/2 and 2.
struct LogParts {
  Vec exponent;
  Vec fraction;
};

ZENTF_INLINE LogParts SplitLog(Vec x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;
  const Ints exponent = reinterpret_cast<Ints>(BitsOf(x) - kRootHalf) >> 23;
  return {__builtin_convertvector(exponent, Vec),
          FromBits(BitsOf(x) - (reinterpret_cast<Words>(exponent) << 23))};
}

// ln f = 2 atanh((f - 1) / (f + 1)). Within 3 ULP.
ZENTF_INLINE Vec Log(Vec x) {
  const auto [shifted, fraction] = SplitLog(x < kLeastNormal ? x * kDenormalScale : x);
  const Vec exponent = x < kLeastNormal ? shifted - kDenormalShift : shifted;
  const Vec z = (fraction - 1) / (fraction + 1);
  const Vec higher = Polynomial(z * z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3) * (z * z);
  const Vec small = MulAdd(z, higher, exponent * -2.12194440e-4F) + 2 * z;
  const Vec ordinary = MulAdd(exponent, Splat(0.693359375F), small);
  const Vec special = x < 0 ? Splat(__builtin_nanf("")) : x == 0 ? Splat(-kInfinity) : x;
  return (x > 0) & (x < kInfinity) ? ordinary : special;
}

// The quotient makes up for the rounding of 1 + x (Goldberg, 1991, theorem 4). Within 4 ULP.
ZENTF_INLINE Vec Log1p(Vec x) {
  const Vec sum = 1 + x;
  return (sum == 1) | (sum == kInfinity) ? x : Log(sum) * (x / (sum - 1));
}

// Wider than a register, so it is never passed to a function.
using Doubles = double __attribute__((vector_size(2 * sizeof(Vec))));

// Adding this rounds a double to an integer.
inline constexpr double kDoubleRounder = 0x1.8p52;

// `values`, but for the lanes that are not `ordinary`, which get slowly(lane).
ZENTF_INLINE Vec Mended(Vec values, Ints ordinary, auto slowly) {
  if (SumOfLanes(ordinary ? Vec{} : Splat(1))[0] == 0) return values;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (ordinary[lane] == 0) values[lane] = slowly(lane);
  }
  return values;
}

// sin(x + quarters * pi / 2), for 0 or 1 quarters. Positions times frequencies reach a million, so
// the turns are taken out in double precision. Within 2 ULP.
ZENTF_INLINE Vec Sine(Vec x, int quarters) {
  const Ints ordinary = Abs(x) < 0x1p20F;
  const Doubles wide = __builtin_convertvector(ordinary ? x : Vec{}, Doubles);
  const Doubles n = wide * 0.63661977236758134 + kDoubleRounder - kDoubleRounder;
  // pi / 2 in two pieces, of which the first multiplies exactly.
  const Vec r =
      __builtin_convertvector(wide - n * 1.57079632673412561 - n * 6.07710050650619225e-11, Vec);
  const Ints quadrant = __builtin_convertvector(n, Ints) + quarters;
  const Vec square = r * r;
  const Vec sine =
      MulAdd(Polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6) * square, r, r);
  const Vec cosine =
      Polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const Vec either = (quadrant & 1) != 0 ? cosine : WithSignOf(r, sine);
  return Mended((quadrant & 2) != 0 ? -either : either, ordinary, [&](int lane) {
    return quarters == 0 ? __builtin_sinf(x[lane]) : __builtin_cosf(x[lane]);
  });
}

// 2^(y log2 |x|) in double precision, so a result that a float holds exactly comes out exactly.
ZENTF_INLINE Vec Pow(Vec x, Vec y) {
  const auto [exponent, fraction] = SplitLog(Abs(x));
  const Doubles f = __builtin_convertvector(fraction, Doubles);
  const Doubles z = (f - 1) / (f + 1);
  Doubles series = {};
  ZENTF_UNROLL for (int power = 13; power > 0; power -= 2) series = series * (z * z) + 2.0 / power;
  const Doubles scaled =
      __builtin_convertvector(y, Doubles) *
      (__builtin_convertvector(exponent, Doubles) + z * series * 1.4426950408889634);
  const Doubles n = scaled + kDoubleRounder - kDoubleRounder;
  const Doubles r = (scaled - n) * 0.69314718055994531;
  Doubles rest = Doubles{} + 1;
  ZENTF_UNROLL for (int power = 9; power > 0; --power) rest = rest * (r * (1.0 / power)) + 1;

  const Vec twos = __builtin_convertvector(n, Vec);
  const Ints ordinary = (Abs(x) >= kLeastNormal) & (Abs(x) < kInfinity) & (Abs(twos) < 126) &
                        ((x > 0) | (Floor(y) == y));
  const Vec magnitude =
      __builtin_convertvector(rest, Vec) * FromBits(BitsOf(twos + (0x1.8p23F + 127)) << 23);
  const Ints negative = (x < 0) & (Floor(y * 0.5F) != y * 0.5F);
  return Mended(negative ? -magnitude : magnitude, ordinary,
                [&](int lane) { return __builtin_powf(x[lane], y[lane]); });
}

// To nearest, ties to even.
ZENTF_INLINE Vec RoundToBFloat16(Vec x) {
  const Words bits = BitsOf(x);
  return x != x ? Splat(__builtin_nanf(""))
                : FromBits((bits + 0x7fff + (bits >> 16 & 1)) >> 16 << 16);
}

// As Half::From rounds.
ZENTF_INLINE Vec RoundToFloat16(Vec x) {
#if defined(ZENTF_SIMDE) || defined(ZENTF_ISA_PORTABLE)
  const Vec size = Abs(x);
  const Words bits = BitsOf(size);
  const Vec finite = size < 0x1p-14F ? size + 0.5F - 0.5F
                                     : FromBits((bits + 0xfff + (bits >> 13 & 1)) >> 13 << 13);
  return x != x ? x : WithSignOf(x, size < 65520 ? finite : Splat(kInfinity));
#elif defined(ZENTF_ISA_AVX2)
  return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  return _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
}

}  // namespace zentf::ZENTF_ISA
