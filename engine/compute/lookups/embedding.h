// Looks up rows of tables and pools them, straight into their place in a wider output.
#pragma once

#include <span>
#include <string_view>

#include "engine/base/dims.h"
#include "engine/compute/lookups/coded_table.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// int32 or int64 values.
struct Indices {
  const void* data = nullptr;
  bool wide = false;

  int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

// One bag of ids for each output row.
struct Bags {
  enum class Pooling { kSum, kMean, kSqrtN };

  const float* table = nullptr;
  int64_t table_rows = 0;
  int64_t width = 0;
  Indices ids;                      // Without data, output row i is the table's row i.
  int64_t wrap = 0;                 // Added to negative ids.
  int64_t bag_size = 1;             // If there are no `starts`; else about the average.
  const int64_t* starts = nullptr;  // Bag i has the ids from starts[i] to starts[i + 1].
  const float* weights = nullptr;   // One for each id.
  Pooling pooling = Pooling::kSum;
  const float* divisors = nullptr;    // If set, one for each bag, in place of the pooling's.
  const CodedTable* coded = nullptr;  // If set, it stands for `table`.
  bool are_segments =
      false;  // TensorFlow words the error for a bad id otherwise in its segment ops.
};

// Each output row has the parts side by side. Throws InvalidArgument for an id outside its table.
void LookUp(const Context& context, std::span<const Bags> parts, int64_t rows, float* output);

// Whether ScatterBags is the faster way to pool so many entries into so many bags.
bool ScatterPays(int64_t width, int64_t entries, int64_t rows);

// For entries in any order: entry i, with its id and its weight, belongs to the bag `bag_of[i]`, or
// to none if that is negative. Every element of an empty bag is `empty`. The table is of floats.
void ScatterBags(const Context& context, const Bags& bags, std::span<const int64_t> bag_of,
                 int64_t rows, float empty, float* output);

}  // namespace zentf::compute
