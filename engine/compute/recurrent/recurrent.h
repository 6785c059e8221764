// Runs a recurrent layer over a whole sequence; schema/recurrent.h has the layouts.
//
// The rows of a batch never meet, nor do the two directions. So a task takes some rows of one
// direction through all the steps, and threads exchange nothing. Only if there are too few rows for
// that, and the weights are large, do the threads share the product of each step instead.
#pragma once

#include <span>
#include <vector>

#include "engine/base/cell.h"
#include "engine/compute/weights/packing.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

struct Recurrence {
  Cell cell;
  bool reversed = false;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t directions = 0;
  int64_t units = 0;
  const float* x = nullptr;
  const float* bias = nullptr;
  std::span<const int64_t> lengths = {};
  float* h = nullptr;  // These two hold the first states, and get the last.
  float* c = nullptr;
  float* out = nullptr;
};

// For each direction one matrix, or two for kGru, whose candidate needs a product of its own.
int64_t PackedPartsOf(const Recurrence& layer);
std::vector<PackedMatrix> PackRecurrent(const Context& context, const Recurrence& layer,
                                        const float* weights);

void Recur(const Context& context, const Recurrence& layer, std::span<const PackedMatrix> weights);

}  // namespace zentf::compute
