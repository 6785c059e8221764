// Whole matrix products, shared among threads.
#pragma once

#include <span>

#include "engine/compute/products/gemm.h"
#include "engine/compute/products/plan_gemm.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// All in one parallel launch.
void MultiplyAll(const Context& context, std::span<const Gemm> gemms);
inline void Multiply(const Context& context, const Gemm& gemm) { MultiplyAll(context, {&gemm, 1}); }

// The epilogue of `gated` reads the result of `gate`. Each task computes the same block of both.
void MultiplyGated(const Context& context, const Gemm& gate, const Gemm& gated);

// Whether they must go through MultiplyAll: it would now use more than this thread, or a forecast
// is counting the work.
bool NeedsPlanning(const Context& context, std::span<const Gemm> gemms);

// With `b` in place of gemm.b. It is packed only if enough rows meet it for that to pay.
void MultiplyUnpacked(const Context& context, Gemm gemm, const Matrix& b);

// Whether a product takes less time than preparing its tiles would.
bool IsTiny(const Matrix& a, const Matrix& b);

// `count` such products, each of whose matrices follows that of the one before.
void MultiplyTiny(const Context& context, const Gemm& first, const Matrix& b, int64_t count);

}  // namespace zentf::compute
