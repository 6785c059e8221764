// Entries that are grouped into bags.
#pragma once

#include <algorithm>
#include <new>
#include <vector>

#include "engine/base/error.h"
#include "engine/compute/lookups/embedding.h"
#include "engine/steps/tensor.h"

namespace zentf::steps {

inline compute::Indices IndicesOf(const Tensor& tensor) {
  Require(IsIntegral(tensor.dtype), "Indices must be int32 or int64");
  return {tensor.data, tensor.dtype == DType::kInt64};
}

// A length that comes from the data. Past this a vector would not throw bad_alloc, but
// length_error.
inline int64_t Allocatable(int64_t count) {
  if (count > int64_t{1} << 56) throw std::bad_alloc();
  return count;
}

inline constexpr int64_t kNoBag = -1;    // For an entry that is left out.
inline constexpr int64_t kNoEntry = -1;  // What fills an empty bag.

// The entries in the order of their bags, and otherwise as they came.
struct Bagged {
  // bag_of(entry) is below `bags`, or kNoBag.
  Bagged(int64_t count, int64_t bags, bool fills, const auto& bag_of)
      : starts(Allocatable(bags) + 2) {
    // Two places on, a bag's size becomes its cursor, and that ends up as the next one's start.
    for (int64_t entry = 0; entry < count; ++entry) {
      if (const int64_t bag = bag_of(entry); bag != kNoBag) ++starts[bag + 2];
    }
    for (int64_t bag = 0; bag < bags; ++bag)
      starts[bag + 2] = starts[bag + 1] + (fills && starts[bag + 2] == 0 ? 1 : starts[bag + 2]);
    entries.resize(starts.back(), kNoEntry);
    for (int64_t entry = 0; entry < count; ++entry) {
      if (const int64_t bag = bag_of(entry); bag != kNoBag) entries[starts[bag + 1]++] = entry;
    }
    for (int64_t bag = 0; bag < bags && fills; ++bag)
      starts[bag + 1] = std::max(starts[bag + 1], starts[bag] + 1);
    starts.pop_back();
  }

  std::vector<int64_t> starts;  // Of each bag, and the end of the last.
  std::vector<int64_t> entries;
};

}  // namespace zentf::steps
