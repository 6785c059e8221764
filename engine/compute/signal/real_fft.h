#pragma once

#include "engine/compute/signal/fft.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// Rows of floats. Only the first elements of each are read, if it has more than are needed.
// A signal that has fewer goes on with zeros.
struct SignalRows {
  float* data;
  int64_t stride;
};

// The transform of real signals of one length, or its inverse. A spectrum has length / 2 + 1
// frequencies, since the others are their conjugates. Many threads may use it at once.
class RealFft {
 public:
  RealFft(int64_t length, bool inverse);  // The length is positive.

  int64_t length() const { return length_; }

  // Reads one side and writes the other, by its direction.
  void Run(const Context& context, int64_t rows, SignalRows samples, SignalRows real,
           SignalRows imaginary) const;

 private:
  bool is_halved() const { return length_ % 2 == 0; }
  int64_t frequencies() const { return length_ / 2 + 1; }
  int64_t complex_length() const { return is_halved() ? length_ / 2 : length_; }

  void Forward(Signals signals, SignalRows samples, SignalRows real, SignalRows imaginary) const;
  void Backward(Signals signals, SignalRows samples, SignalRows real, SignalRows imaginary) const;

  int64_t length_;
  bool inverse_;
  Fft fft_;
  Factors reflection_;
};

}  // namespace zentf::compute
