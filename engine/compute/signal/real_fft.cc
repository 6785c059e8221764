// A real signal of even length is transformed as a complex one of half that length, whose real
// parts are the even samples and whose imaginary parts are the odd ones. Frequency k of the real
// signal is then a sum of that transform's element k and of the conjugate of its mirror image.
// Two signals are never paired in that way, since a NaN or a loud frame would spill into the other.
#include "engine/compute/signal/real_fft.h"

#include <algorithm>

#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// A vector of longer signals would not stay in L2. Those go one at a time, and all but their first
// passes still fill the lanes.
constexpr int64_t kLongestInLanes = 16 << 10;

// For each sample: two transpositions, a copy and the reflection.
constexpr double kCyclesToArrange = 1;

void ToColumns(SignalRows from, int64_t signals, int64_t elements, float* to) {
  if (signals == 1) return void(std::copy_n(from.data, elements, to));
  ActiveKernels().pack.transpose({from.data, from.stride}, {to, signals, elements, signals});
}

void ToRows(const float* from, int64_t signals, int64_t elements, SignalRows to) {
  if (signals == 1) return void(std::copy_n(from, elements, to.data));
  ActiveKernels().pack.transpose({from, signals}, {to.data, to.stride, signals, elements});
}

void CopyElements(const microkernels::Source& from, const microkernels::Target& to) {
  ActiveKernels().elementwise.apply(Opcode::kCopy, &from, to);
}

}  // namespace

RealFft::RealFft(int64_t length, bool inverse)
    : length_(length), inverse_(inverse), fft_(complex_length()) {
  const double scale = inverse ? 1.0 / static_cast<double>(complex_length()) : 1.0;
  if (is_halved()) {
    for (int64_t k = 0; k < frequencies(); ++k) {
      const std::complex<double> turn = std::complex<double>(0, 1) * RootOfUnity(k, length);
      for (const std::complex<double> factor : {(1.0 - turn) / 2.0, (1.0 + turn) / 2.0})
        reflection_.Append(scale * (inverse ? std::conj(factor) : factor));
    }
  } else if (inverse) {
    // The upper frequencies are the mirror images of the lower.
    for (int64_t k = 0; k < length; ++k) {
      reflection_.Append(k < frequencies() ? scale : 0);
      reflection_.Append(k < frequencies() ? 0 : scale);
    }
  }
}

void RealFft::Run(const Context& context, int64_t rows, SignalRows samples, SignalRows real,
                  SignalRows imaginary) const {
  const int64_t block = fft_.room() <= kLongestInLanes ? ActiveKernels().lanes : 1;
  // One more element is the mirror image of the first. The rest keeps the four planes from
  // competing for the same sets of the cache.
  const int64_t plane = RoundUp((fft_.room() + 1) * std::min(block, rows), 16) + 48;
  const double cycles = fft_.CyclesPerSignal() + kCyclesToArrange * static_cast<double>(length_);
  context.ParallelRanges(CeilDiv(rows, block), cycles * static_cast<double>(block),
                         [&](const Context& context, Range blocks) {
                           const Scratch memory(4 * plane, context.workspace());
                           float* const data = memory.data();
                           for (int64_t row = blocks.begin * block; row < blocks.end * block;
                                row += block) {
                             const Signals signals = {std::min(block, rows - row),
                                                      {data, data + plane},
                                                      {data + 2 * plane, data + 3 * plane}};
                             const auto from_row = [&](SignalRows all) {
                               return SignalRows{all.data + row * all.stride, all.stride};
                             };
                             (this->*(inverse_ ? &RealFft::Backward : &RealFft::Forward))(
                                 signals, from_row(samples), from_row(real), from_row(imaginary));
                           }
                         });
}

void RealFft::Forward(Signals signals, SignalRows samples, SignalRows real,
                      SignalRows imaginary) const {
  const int64_t count = signals.signals, half = length_ / 2;
  const int64_t given = std::min(length_, samples.stride);
  if (is_halved()) {
    float* const both = signals.spare.real;  // It runs on into the other plane.
    ToColumns(samples, count, given, both);
    std::fill(both + given * count, both + length_ * count, 0.0F);
    CopyElements({both, 2 * count}, {signals.now.real, count, half, count});
    CopyElements({both + count, 2 * count}, {signals.now.imaginary, count, half, count});
    fft_.Transform(signals);
    for (float* part : {signals.now.real, signals.now.imaginary})
      std::copy_n(part, count, part + half * count);
    ActiveKernels().fourier.reflect(reflection_.data(), frequencies(), half, count, signals.now,
                                    signals.spare);
    signals.Swap();
  } else {
    signals.Clear(0, length_);
    ToColumns(samples, count, given, signals.now.real);
    fft_.Transform(signals);
    std::fill_n(signals.now.imaginary, count, 0.0F);  // Bluestein's chirps leave a residue.
  }
  ToRows(signals.now.real, count, frequencies(), real);
  ToRows(signals.now.imaginary, count, frequencies(), imaginary);
}

void RealFft::Backward(Signals signals, SignalRows samples, SignalRows real,
                       SignalRows imaginary) const {
  const int64_t count = signals.signals, half = length_ / 2;
  ToColumns(real, count, frequencies(), signals.now.real);
  ToColumns(imaginary, count, frequencies(), signals.now.imaginary);
  signals.Clear(frequencies(), complex_length() + 1);
  // A frequency that is its own mirror image has no imaginary part.
  for (const int64_t k : {int64_t{0}, is_halved() ? half : 0})
    std::fill_n(signals.now.imaginary + k * count, count, 0.0F);
  ActiveKernels().fourier.reflect(reflection_.data(), complex_length(), complex_length(), count,
                                  signals.now, signals.spare);
  signals.Swap();
  signals.ExchangeParts();
  fft_.Transform(signals);
  signals.ExchangeParts();
  if (!is_halved()) return ToRows(signals.now.real, count, length_, samples);
  float* const both = std::min(signals.spare.real, signals.spare.imaginary);
  CopyElements({signals.now.real, count}, {both, 2 * count, half, count});
  CopyElements({signals.now.imaginary, count}, {both + count, 2 * count, half, count});
  ToRows(both, count, length_, samples);
}

}  // namespace zentf::compute
