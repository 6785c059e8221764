// The passes of an FFT. Each lane belongs to another transform, so no lanes are ever shuffled.
#include "engine/microkernels/finish.h"

namespace zentf::ZENTF_ISA {
namespace {

struct Complex {
  Vec real, imaginary;
};

ZENTF_INLINE Complex operator+(Complex a, Complex b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
ZENTF_INLINE Complex operator-(Complex a, Complex b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
ZENTF_INLINE Complex operator*(Complex a, Complex b) {
  return {MulAdd(a.real, b.real, -(a.imaginary * b.imaginary)),
          MulAdd(a.real, b.imaginary, a.imaginary * b.real)};
}
ZENTF_INLINE Complex TimesI(Complex a) { return {-a.imaginary, a.real}; }
ZENTF_INLINE Complex Conjugate(Complex a) { return {a.real, -a.imaginary}; }
ZENTF_INLINE Complex AddMultiple(Complex sum, Complex a, float factor) {
  return {MulAdd(a.real, Splat(factor), sum.real),
          MulAdd(a.imaginary, Splat(factor), sum.imaginary)};
}

ZENTF_INLINE Complex PairAt(const float* pairs, int64_t index) {
  return {Splat(pairs[2 * index]), Splat(pairs[2 * index + 1])};
}
ZENTF_INLINE Complex LoadFrom(Planes planes, int64_t at, auto lanes) {
  return {Load(planes.real + at, lanes), Load(planes.imaginary + at, lanes)};
}
ZENTF_INLINE void StoreTo(Planes planes, int64_t at, Complex value, auto lanes) {
  Store(planes.real + at, value.real, lanes);
  Store(planes.imaginary + at, value.imaginary, lanes);
}

// The discrete Fourier transform of a few elements, in place.
ZENTF_INLINE void Butterfly(Complex (&x)[2], const float* /*roots*/) {
  const Complex difference = x[0] - x[1];
  x[0] = x[0] + x[1];
  x[1] = difference;
}

ZENTF_INLINE void Butterfly(Complex (&x)[4], const float* /*roots*/) {
  const Complex even_sum = x[0] + x[2], even_difference = x[0] - x[2];
  const Complex odd_sum = x[1] + x[3], turned = TimesI(x[1] - x[3]);
  x[0] = even_sum + odd_sum;
  x[1] = even_difference - turned;
  x[2] = even_sum - odd_sum;
  x[3] = even_difference + turned;
}

// Of an odd length. Elements j and -j meet conjugate roots, so their sum needs only the cosine and
// their difference only the sine. Outputs k and -k then differ in one sign.
template <int kRadix>
ZENTF_INLINE void Butterfly(Complex (&x)[kRadix], const float* roots) {
  constexpr int kPairs = kRadix / 2;
  const Complex first = x[0];
  Complex sums[kPairs], differences[kPairs];
  ZENTF_UNROLL for (int j = 1; j <= kPairs; ++j) {
    sums[j - 1] = x[j] + x[kRadix - j];
    differences[j - 1] = x[j] - x[kRadix - j];
    x[0] = x[0] + sums[j - 1];
  }
  ZENTF_UNROLL for (int k = 1; k <= kPairs; ++k) {
    Complex cosines = first, sines = {};
    ZENTF_UNROLL for (int j = 1; j <= kPairs; ++j) {
      const float* root = roots + 2 * (j * k % kRadix);
      cosines = AddMultiple(cosines, sums[j - 1], root[0]);
      sines = AddMultiple(sines, differences[j - 1], root[1]);
    }
    x[k] = cosines + TimesI(sines);
    x[kRadix - k] = cosines - TimesI(sines);
  }
}

template <int kRadix>
void PassOfRadix(const FourierPass pass, const Planes from, const Planes to) {
  for (int64_t group = 0; group < pass.groups; ++group) {
    const float* twiddles = pass.twiddles + 2 * (kRadix - 1) * group;
    ForEachVector(pass.run, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      Complex x[kRadix];
      ZENTF_UNROLL for (int j = 0; j < kRadix; ++j) {
        x[j] = LoadFrom(from, (group + j * pass.groups) * pass.run + i, lanes);
      }
      Butterfly(x, pass.roots);
      ZENTF_UNROLL for (int k = 0; k < kRadix; ++k) {
        StoreTo(to, (group * kRadix + k) * pass.run + i,
                k == 0 ? x[0] : x[k] * PairAt(twiddles, k - 1), lanes);
      }
    });
  }
}

void Pass(const FourierPass& pass, const Planes& from, const Planes& to) {
  switch (pass.radix) {
    case 2:
      return PassOfRadix<2>(pass, from, to);
    case 3:
      return PassOfRadix<3>(pass, from, to);
    case 4:
      return PassOfRadix<4>(pass, from, to);
    case 5:
      return PassOfRadix<5>(pass, from, to);
    default:
      return PassOfRadix<7>(pass, from, to);
  }
}

void MultiplyEach(const float* factors, int64_t count, int64_t run, const Planes& source,
                  const Planes& target) {
  const Planes from = source, to = target;  // Copies cannot alias the stores.
  for (int64_t k = 0; k < count; ++k) {
    const Complex factor = PairAt(factors, k);
    ForEachVector(run, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      StoreTo(to, k * run + i, LoadFrom(from, k * run + i, lanes) * factor, lanes);
    });
  }
}

void Reflect(const float* factors, int64_t count, int64_t mirror, int64_t run, const Planes& source,
             const Planes& target) {
  const Planes from = source, to = target;
  for (int64_t k = 0; k < count; ++k) {
    const Complex own_factor = PairAt(factors, 2 * k), other_factor = PairAt(factors, 2 * k + 1);
    ForEachVector(run, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      const Complex own = LoadFrom(from, k * run + i, lanes);
      const Complex other = Conjugate(LoadFrom(from, (mirror - k) * run + i, lanes));
      StoreTo(to, k * run + i, own * own_factor + other * other_factor, lanes);
    });
  }
}

}  // namespace

constinit const FourierKernels kFourier = {Pass, MultiplyEach, Reflect};

}  // namespace zentf::ZENTF_ISA
