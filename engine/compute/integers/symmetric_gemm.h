// Products with symmetric integer weights; see weights/symmetric.h.
//
// Rows of floats are quantised a block at a time, each with levels of its own, so they need no
// calibration and do not affect each other. A row that integers cannot stand for, because it has an
// infinity or a few features that dwarf the rest, is multiplied by Gemm::original in floats.
//
// Without VNNI, two neighbouring products are added in 16 bits, and a model's own weights may be
// too large for that: 200 * 127 + 90 * 127 saturates. But it takes large codes too, and after a
// ReLU few are. So a block's large words are listed, and each tile adds back what those lose. A
// block that has many is widened to shorts instead, and so is each panel that meets it. Either way
// the sum is exact.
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
