// Which number formats a product with weights uses. All such choices are made here.
#pragma once

#include <cstdint>

#include "engine/base/precision.h"
#include "engine/compute/weights/packing.h"

namespace zentf::compute {

// For the weights of a dense layer that are to meet `rows` rows.
Scheme ChooseScheme(const Precision& asked, const Matrix& weights, int64_t rows);

// `chosen`, or one of fewer bits that holds the same values. It may read them all.
Scheme Tightened(Scheme chosen, const Matrix& weights);

}  // namespace zentf::compute
