// Products with symmetric integer weights; see weights/symmetric.h.
//
// Rows of floats are quantised a block at a time, each with levels of its own, so they need no
// calibration and do not affect each other. A row that integers cannot stand for, because it has an
// infinity or a few features that dwarf the rest, is multiplied by Gemm::original in floats.
#pragma once

#include "engine/compute/products/gemm.h"

namespace zentf::compute {

// Some rows and panels, on this thread.
void MultiplySymmetric(const Gemm& gemm, Range rows, Range panels);

// The most rows that it runs for each reading of B.
int64_t SymmetricBlockRows(const PackedMatrix& b);

// About what bringing so many floats of a row to that format takes.
double QuantisingCycles(WeightFormat format, int64_t count);

}  // namespace zentf::compute
