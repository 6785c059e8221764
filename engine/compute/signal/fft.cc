// A length whose factors are all small takes one pass of Stockham's algorithm for each of them,
// which leaves the result in order.
//
// Any other length n goes by Bluestein's algorithm. Since jk = (j^2 + k^2 - (k - j)^2) / 2, the
// transform is a convolution with the chirp exp(i pi j^2 / n), between two multiplications by that
// chirp's conjugate. The convolution is done by transforms of any length from 2n - 1 on. For
// example, a length of 11 takes two transforms of length 21.
#include "engine/compute/signal/fft.h"

#include <algorithm>
#include <numbers>

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

bool HasOnlySmallFactors(int64_t length) {
  for (const int radix : microkernels::kRadices) {
    while (length % radix == 0) length /= radix;
  }
  return length == 1;
}

int64_t PaddedLength(int64_t length) {
  if (HasOnlySmallFactors(length)) return length;
  int64_t padded = 2 * length - 1;
  while (!HasOnlySmallFactors(padded)) ++padded;
  return padded;
}

}  // namespace

std::complex<double> RootOfUnity(int64_t turns, int64_t length) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(turns % length) /
                             static_cast<double>(length));
}

void Signals::Clear(int64_t first_element, int64_t end) const {
  for (float* part : {now.real, now.imaginary})
    std::fill(part + first_element * signals, part + end * signals, 0.0F);
}

Fft::Fft(int64_t length) : length_(length), padded_length_(PaddedLength(length)) {
  PlanPasses();
  if (padded_length_ != length_) PlanChirp();
}

void Fft::PlanPasses() {
  int64_t length = padded_length_;
  for (const int radix : microkernels::kRadices) {
    for (; length % radix == 0; length /= radix) {
      Pass& pass = passes_.emplace_back(Pass{radix, length / radix});
      for (int k = 0; k < radix; ++k) pass.roots.Append(RootOfUnity(k, radix));
      for (int64_t group = 0; group < pass.groups; ++group) {
        for (int k = 1; k < radix; ++k) pass.twiddles.Append(RootOfUnity(group * k, length));
      }
    }
  }
}

void Fft::PlanChirp() {
  std::vector<float> memory(4 * padded_length_);
  const auto plane = [&](int64_t index) { return memory.data() + index * padded_length_; };
  Signals filter = {1, {plane(0), plane(1)}, {plane(2), plane(3)}};
  for (int64_t j = 0; j < length_; ++j) {
    const std::complex<double> factor = RootOfUnity(j * j, 2 * length_);
    chirp_.Append(factor);
    for (const int64_t place : {j, (padded_length_ - j) % padded_length_}) {
      filter.now.real[place] = static_cast<float>(factor.real());
      filter.now.imaginary[place] = static_cast<float>(-factor.imag());
    }
  }
  RunPasses(filter);
  for (int64_t k = 0; k < padded_length_; ++k) {
    chirp_spectrum_.Append(std::complex<double>(filter.now.real[k], filter.now.imaginary[k]) /
                           static_cast<double>(padded_length_));
  }
}

double Fft::CyclesPerSignal() const {
  constexpr double kCyclesPerVector = 4;  // In one pass.
  const int64_t passes = std::ssize(passes_) * (padded_length_ != length_ ? 3 : 1);
  return kCyclesPerVector * static_cast<double>(passes * padded_length_) / ActiveKernels().lanes;
}

void Fft::RunPasses(Signals& signals) const {
  int64_t run = signals.signals;
  for (const Pass& pass : passes_) {
    ActiveKernels().fourier.pass(
        {pass.radix, pass.groups, run, pass.roots.data(), pass.twiddles.data()}, signals.now,
        signals.spare);
    signals.Swap();
    run *= pass.radix;
  }
}

void Fft::Transform(Signals& signals) const {
  if (padded_length_ == length_) return RunPasses(signals);
  const auto multiply = [&](const Factors& factors, int64_t count) {
    ActiveKernels().fourier.multiply(factors.data(), count, signals.signals, signals.now,
                                     signals.now);
  };
  multiply(chirp_, length_);
  signals.Clear(length_, padded_length_);
  RunPasses(signals);
  multiply(chirp_spectrum_, padded_length_);
  signals.ExchangeParts();
  RunPasses(signals);
  signals.ExchangeParts();
  multiply(chirp_, length_);
}

}  // namespace zentf::compute
