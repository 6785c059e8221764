// Operations that turn features into categories, and categories into vectors.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Gives, as int32, how many of the boundaries are not above each element.
struct Bucketize {
  std::vector<float> boundaries;
  ZENTF_FIELDS(boundaries)

  bool IsSound() const {
    return std::ranges::is_sorted(boundaries) &&
           std::ranges::all_of(boundaries, [](float each) { return each == each; });
  }
  Traits traits() const {
    return {1, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// How often each id below `depth` occurs in each bag, as float32 [..., depth].
// Inputs: ids and `depth`. A negative id is an error, except in kEach.
struct Tally {
  ZENTF_ENUM(Bags,
             kEach,      // OneHot
             kLastAxis,  // DenseBincount
             kRagged     // RaggedBincount. A third input has the splits.
  )
  Bags bags = Bags::kEach;
  bool binary = false;  // No count is above 1.
  ZENTF_FIELDS(bags, binary)

  Traits traits() const {
    return {bags == Bags::kRagged ? 3 : 2,
            1,
            Work::kArithmetic,
            Reuse::kAcrossCalls,
            Fails::kOnValues,
            kPacksNothing};
  }
};

// A Tally times a matrix, which is a lookup. After the Tally's inputs come the matrix and its
// largest magnitude: unless that is finite, the rows that meet a zero count too.
struct TallyProduct {
  Tally tally;
  ZENTF_FIELDS(tally)

  Traits traits() const {
    return {tally.traits().inputs.least + 2,
            1,
            Work::kLayer,
            Reuse::kInCall,
            Fails::kOnValues,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
