// Whole matrix products, shared among threads.
#pragma once

#include <span>

#include "tensorflow_plugin/compute/gemm.h"

namespace zentf::compute {

// All in one parallel launch.
void MultiplyAll(std::span<const Gemm> gemms);
inline void Multiply(const Gemm& gemm) { MultiplyAll({&gemm, 1}); }

// With `b` in place of gemm.b. It is packed only if enough rows meet it for that to pay.
void MultiplyUnpacked(Gemm gemm, const Matrix& b);

// About how long one thread takes.
double ProductCycles(int64_t rows, int64_t depth, int64_t columns);

}  // namespace zentf::compute
