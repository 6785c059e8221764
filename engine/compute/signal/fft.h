// The discrete Fourier transform of complex signals of any length, several at a time.
#pragma once

#include <complex>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/microkernels/kernels.h"

namespace zentf::compute {

using microkernels::Planes;

// e to the power of -2 pi i `turns` / `length`.
std::complex<double> RootOfUnity(int64_t turns, int64_t length);

// A table of complex factors as the microkernels read it.
class Factors {
 public:
  void Append(std::complex<double> factor) {
    pairs_.insert(pairs_.end(),
                  {static_cast<float>(factor.real()), static_cast<float>(factor.imag())});
  }
  const float* data() const { return pairs_.data(); }

 private:
  std::vector<float> pairs_;
};

// Two buffers, of which a step reads `now` and writes `spare`, and then swaps them. Element k of
// signal i lies at k * signals + i.
struct Signals {
  int64_t signals;
  Planes now;
  Planes spare;

  void Swap() { std::swap(now, spare); }

  // Exchanging the parts before and after a transform makes it the inverse, without its scale.
  void ExchangeParts() { std::swap(now.real, now.imaginary); }

  void Clear(int64_t first_element, int64_t end) const;
};

class Fft {
 public:
  explicit Fft(int64_t length);

  // How many elements each buffer needs room for.
  int64_t room() const { return padded_length_; }
  double CyclesPerSignal() const;

  void Transform(Signals& signals) const;

 private:
  struct Pass {
    int radix;
    int64_t groups;
    Factors roots = {};
    Factors twiddles = {};
  };

  void PlanPasses();
  void PlanChirp();
  void RunPasses(Signals& signals) const;

  int64_t length_;
  int64_t padded_length_;  // That of the passes. It is larger if Bluestein's algorithm is used.
  std::vector<Pass> passes_;
  Factors chirp_;
  Factors chirp_spectrum_;
};

}  // namespace zentf::compute
