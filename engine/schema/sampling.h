// Choosing among scores, as the TensorFlow ops named beside them do.
#pragma once

#include "engine/base/dtype.h"
#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// TopKV2. Inputs: the scores and k. Outputs: the values and their indices. Scores that are integers
// always come sorted.
struct TopK {
  bool sorted = true;  // Or else in the order of stock's heap, on which a seeded draw depends.
  DType dtype = DType::kInt32;
  ZENTF_FIELDS(sorted, dtype)

  bool IsSound() const { return IsIntegral(dtype); }
  Traits traits() const {
    return {2, 2, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// StatelessMultinomial, as stock runs it on one thread. Inputs: logits, a count and the seed.
struct Multinomial {
  DType dtype = DType::kInt64;
  ZENTF_FIELDS(dtype)

  bool IsSound() const { return IsIntegral(dtype); }
  Traits traits() const {
    return {3, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
