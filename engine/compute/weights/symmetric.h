// Weights as signed integers with one scale for each output, for microkernels/symmetric.h.
//
// Bytes are the weights over 1/127 of their column's largest. Shorts are scaled by the column's
// Euclidean norm instead, so that no sum can overflow, and keep about 12 bits of a typical weight.
//
// The error of shorts follows the norm of an input's row and not each value, so a huge feature
// would drown out the others even if its weights were tiny. The depth is therefore balanced first:
// if a row of weights is 1,000 times smaller than the rest, it is stored 1,000 times larger, and
// its feature is divided by 1,000 before it is quantised. Bytes have no bits to spare for that: it
// doubles the error of a ResNet, whose faint channels have faint weights.
#pragma once

#include <optional>

#include "engine/base/quantisation.h"
#include "engine/compute/weights/packing.h"

namespace zentf::compute {

struct SymmetricSource {
  Matrix weights;
  int64_t channels = 0;  // Of the input. Row k of the weights belongs to channel k % channels.
  // So many rows meet inputs that lie together in memory. Each such run is padded to whole words.
  int64_t run = 0;
  bool runs_are_sums = false;  // Each run is a sum of its own, which alone must fit 32 bits.
  // Of an input that is codes. Its scales and zero points become part of the packed weights.
  const Levels* input = nullptr;
};

// Of a dense layer or a 1x1 convolution, whose input is quantised row by row.
SymmetricSource AsDenseLayer(const Matrix& weights, WeightFormat format);

// There is no result if the format cannot stand for the weights.
std::optional<PackedMatrix> PackSymmetric(const Context& context, const SymmetricSource& source,
                                          WeightFormat format);

// For weights that lie on these levels already, and an input with only one scale. Their codes are
// kept. They become shorts if they do not fit bytes, or if their products would often saturate.
std::optional<PackedMatrix> PackOnLevels(const Context& context, const SymmetricSource& source,
                                         const Levels& levels);

// What is stored beside the words. The first two have an entry for each column.
inline const float* SymmetricScales(const PackedMatrix& b) { return b.layout.scales; }
// Of bytes: minus the sum of the weights, each times its input's zero point if that is known.
inline const int32_t* Corrections(const PackedMatrix& b) {
  return reinterpret_cast<const int32_t*>(b.layout.scales + b.padded_columns());
}
// Of shorts: what each channel of an input of floats is multiplied by.
inline const float* Balance(const PackedMatrix& b) {
  return b.layout.scales + 2 * b.padded_columns();
}

}  // namespace zentf::compute
