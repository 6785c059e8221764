// Convolutions with symmetric integer filters, in one group.
//
// Windows overlap, so all the pixels of an image must share their levels. The tile reads patches
// of integers where they lie, in a copy of the image that is padded with the zero point. A patch is
// a run of bytes for each row of the filter. With 3 channels and 3 taps that is 9 bytes, which the
// tile reads as three words: the last three bytes belong to the next pixel, and meet weights of 0.
#pragma once

#include <optional>

#include "engine/compute/weights/symmetric.h"
#include "engine/compute/windows/conv.h"

namespace zentf::compute {

// `filter` has a row for each tap and channel. The taps of a `dilated` filter's row do not touch.
SymmetricSource AsFilter(const Matrix& filter, int64_t channels, int64_t width, bool dilated);

// Of floats, each image of which is quantised with levels of its own. An image that integers cannot
// stand for is convolved in floats. Returns false if the format cannot stand for the filter.
bool ConvolveInIntegers(const Context& context, const Convolution& conv, WeightFormat format,
                        const Image& input, float* output);

// Of codes, with a filter that was packed for their levels. `output` is unused if that is codes.
void ConvolveCodes(const Context& context, const Convolution& conv, const PackedMatrix& filter,
                   const Codes& input, CodedEnds ends, float* output);

}  // namespace zentf::compute
