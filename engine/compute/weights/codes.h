// Weights that their owner has quantised.
#pragma once

#include "engine/compute/weights/packing.h"

namespace zentf::compute {

// (codes - zeros) * scales, or over the scales. All three have the same rows and columns.
struct CodedMatrix {
  Matrix codes;  // int8 or uint8
  Matrix scales;
  Matrix zeros;
  bool divides = false;
};

// Keeps the codes as they are, in 4 bits if they fit. It finds the groups from the scales
// themselves, and gives floats if those change too often along the depth or are not finite.
PackedMatrix PackCodes(const Context& context, const CodedMatrix& coded);

}  // namespace zentf::compute
