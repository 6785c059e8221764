// The epilogue of a layer in integers. Its leading terms and its clamp are folded into one multiply
// and add for each column, together with the scales of the sums and of an output that is codes.
//
// Take a batch norm and a ReLU6 that give codes: min(max((x - mean) * gain + shift, 0), 6) / step.
// The kernel computes sum * (scale * gain / step) + (shift - mean * gain) / step, clamps that and
// stores a byte. If the formula goes on, as with a swish, the kernel stores floats instead. The
// interpreter completes those while they are in the cache, and then they are quantised.
#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/integers/codes.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {

// Those of a layer's tensors that are codes and not floats. Either may be null.
struct CodedEnds {
  const Codes* residual = nullptr;  // The epilogue's SoleResidual().
  const Codes* output = nullptr;
};

// For some columns of the epilogue's matrix, on this thread.
class AffineOutput {
 public:
  // The sums are multiplied by `scales`, and by those of `input`. Either may be null.
  AffineOutput(const Epilogue& epilogue, CodedEnds ends, Range columns, const float* scales,
               const Levels* input = nullptr);

  // `kernel` computes the sums of that block. `floats` is its place, unless the output is codes.
  void Write(int64_t row, int64_t column, const microkernels::Target& floats,
             FunctionRef<void(const microkernels::Destination&)> kernel) const;

 private:
  enum class Route : uint8_t {
    kDirect,
    kThroughFloats,  // To codes.
    kUnfolded,       // A term is not finite, so folding could turn an infinity into NaN.
  };

  const Epilogue& epilogue_;
  const CodedEnds ends_;
  const Range columns_;
  const int64_t stride_;
  const Scratch affine_;
  Route route_ = Route::kDirect;
  microkernels::Folded folded_;
};

}  // namespace zentf::compute
