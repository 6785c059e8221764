#pragma once

#include <vector>

#include "engine/steps/tensor.h"

namespace zentf::steps {

// A tensor of rows, as schema/padding.h describes it.
struct KeptRows {
  explicit KeptRows(const Tensor& rows);

  int64_t examples() const { return std::ssize(runs); }
  bool is_all() const { return count == examples() * positions; }

  // A packed tensor's shape before it was packed. Throws InvalidArgument if it has other rows.
  Dims Unpacked(const Dims& packed) const;

  int64_t positions = 0;
  int64_t count = 0;
  std::vector<Range> runs;      // Of each example.
  std::vector<int64_t> shifts;  // Position p of an example is packed as row p + its shift.
};

// Throws Unproven unless the peak is small enough.
void RequireModest(const Tensor& peak);

}  // namespace zentf::steps
