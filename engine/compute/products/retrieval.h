// The best scores of a product, chosen from its tiles while they are in the cache.
#pragma once

#include "engine/compute/products/gemm.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// Whether k is a small enough share of the columns for that to pay.
bool IsWorthRetrieving(int64_t columns, int64_t k);

// Fills in [rows, k] as a sorted SelectTop would, and does not touch gemm.c. Gives up and returns
// false if a score is NaN, whose place depends on the whole row.
bool Retrieve(const Context& context, const Gemm& gemm, int64_t k, float* values, int32_t* indices);

}  // namespace zentf::compute
