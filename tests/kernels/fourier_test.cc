// Real FFTs and their inverses, against the sums that define them.
#include <numbers>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

Array LengthOf(double length) { return Array({1}, {length}).As(DType::kInt32); }

// An FFT's error at one frequency is a share of the whole signal's norm, which grows with the
// number of passes. Bluestein's algorithm makes three transforms.
double ErrorOfFft(int64_t length, std::span<const Number> row) {
  double squares = 0;
  for (const Number& x : row) squares += x.value * x.value;
  return 6 * kRoundoff * std::log2(2.0 * length) * std::sqrt(squares);
}

struct Circle {
  explicit Circle(int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      cosines.push_back(std::cos(2 * std::numbers::pi * i / length));
      sines.push_back(std::sin(2 * std::numbers::pi * i / length));
    }
  }
  std::vector<double> cosines, sines;
};

std::vector<Array> SpectrumOf(int64_t length, const Array& signals) {
  const int64_t rows = signals.shape[0], frequencies = length / 2 + 1;
  const Circle circle(length);
  Array real({rows, frequencies}), imaginary = real;
  for (int64_t row = 0; row < rows; ++row) {
    const Number* signal = &signals[row * signals.shape[1]];
    const double error = ErrorOfFft(length, {signal, signal + length});
    for (int64_t k = 0; k < frequencies; ++k) {
      double even = 0, odd = 0;
      for (int64_t t = 0; t < length; ++t) {
        even += signal[t].value * circle.cosines[k * t % length];
        odd -= signal[t].value * circle.sines[k * t % length];
      }
      real[row * frequencies + k] = {even, std::isnan(error) ? kInf : error};
      imaginary[row * frequencies + k] = {odd, std::isnan(error) ? kInf : error};
    }
  }
  return {real, imaginary};
}

void CheckForward(int64_t length, const Array& signals) {
  Check(schema::Fourier{false}, {signals, LengthOf(length)}, SpectrumOf(length, signals));
}

void CheckInverse(int64_t length, int64_t rows) {
  const int64_t frequencies = length / 2 + 1, stride = frequencies + Between(0, 1);
  const Array real = Uniform({rows, stride}), imaginary = Uniform({rows, stride});
  const Circle circle(length);
  Array signals({rows, length});
  for (int64_t row = 0; row < rows; ++row) {
    const std::span a(&real[row * stride], frequencies), b(&imaginary[row * stride], frequencies);
    const double error = 2 * (ErrorOfFft(length, a) + ErrorOfFft(length, b)) / length;
    for (int64_t t = 0; t < length; ++t) {
      double sum = 0;
      for (int64_t k = 0; k < frequencies; ++k) {
        const double term =
            a[k].value * circle.cosines[k * t % length] - b[k].value * circle.sines[k * t % length];
        sum += k == 0 || 2 * k == length ? term : 2 * term;  // The others have a mirror image.
      }
      signals[row * length + t] = {sum / length, error};
    }
  }
  Check(schema::Fourier{true}, {real, imaginary, LengthOf(length)}, {signals});
}

TEST(Fourier, EveryShortLengthAndEveryTailOfRows) {
  for (int64_t length = 1; length <= 70; ++length) {
    const int64_t rows = length % 34 + 1;
    CheckForward(length, Uniform({rows, length + Between(0, 2)}));
    CheckInverse(length, 35 - rows);
  }
}

// Powers of 2, the lengths of speech, other small factors, a prime, and twice a prime.
TEST(Fourier, LongerLengthsOfEachKind) {
  for (const int64_t length : {256, 400, 441, 512, 625, 251, 514}) {
    const int64_t rows = OneOf({1, 2, 17});
    CheckForward(length, Uniform({rows, length}));
    CheckInverse(length, OneOf({1, 3}));
  }
}

// One tone, so that the reference takes linear time.
TEST(Fourier, SignalsTooLongToShareTheLanes) {
  for (const int64_t length : {36000, 9001}) {
    const int64_t tone = Between(1, length / 2 - 1), frequencies = length / 2 + 1;
    const Circle circle(length);
    Array signals({2, length});
    for (int64_t t = 0; t < length; ++t)
      signals[length + t] = static_cast<float>(circle.cosines[tone * t % length]);
    // Unlike noise, a tone's errors can line up.
    const double error = 32 * kRoundoff * length;
    Array real({2, frequencies});
    std::fill_n(&real[frequencies], frequencies, Number(0, error));
    const Array imaginary = real;
    real[frequencies + tone] = {length / 2.0, error};
    Check(schema::Fourier{false}, {signals, LengthOf(length)}, {real, imaginary});
  }
}

TEST(Fourier, AShortSignalGoesOnWithZeros) {
  for (int64_t length = 2; length <= 40; ++length) {
    const Array signals = Uniform({length % 19 + 1, Between(1, length - 1)});
    const Array zeros({signals.shape[0], length - signals.shape[1]});
    Check(schema::Fourier{.pads = true}, {signals, LengthOf(length)},
          SpectrumOf(length, Concatenate({signals, zeros}, 1)));
  }
}

TEST(Fourier, ANanOrALoudRowStaysInItsRow) {
  for (const int64_t length : {16, 15, 23}) {
    Array signals = Uniform({19, length});
    signals[4 * length + 2] = kNan;
    signals[7 * length + 3] = 0x1p60;
    CheckForward(length, signals);
  }
}

TEST(Fourier, EmptyAndRejected) {
  Check(schema::Fourier{false}, {Array({0, 8}), LengthOf(8)}, {Array({0, 5}), Array({0, 5})});
  Check(schema::Fourier{false}, {Array({2, 0}), LengthOf(4)}, {Array({2, 3}), Array({2, 3})});
  CheckRejects(schema::Fourier{false}, {Array({2, 7}), LengthOf(8)}, {"at least 8"});
  CheckRejects(schema::Fourier{false}, {Array({2, 7}), LengthOf(-1)}, {"-1"});
  CheckRejects(schema::Fourier{true}, {Array({2, 5}), Array({2, 4}), LengthOf(4)}, {"[2,4]"});
}

}  // namespace
}  // namespace zentf::test
