// Operations that go along axes which they are told at run time. Each has the inputs, results and
// errors of the TensorFlow ops named beside it.
#pragma once

#include "engine/base/dtype.h"
#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Prod; and Sum, Min and Max of integers. Of truth values, the last two are All and Any.
struct DynamicReduce {
  ZENTF_ENUM(Kind, kSum, kMin, kMax, kProduct)
  Kind kind = Kind::kSum;
  bool keep_dims = false;
  ZENTF_FIELDS(kind, keep_dims)

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// ArgMax and ArgMin, of float32 or integers. The first of equals wins, and NaN never does.
struct ArgExtreme {
  bool least = false;
  DType dtype = DType::kInt64;
  ZENTF_FIELDS(least, dtype)

  bool IsSound() const { return IsIntegral(dtype); }
  Traits traits() const {
    return {2, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// Of float32 or integers, added one after the other.
struct Cumsum {
  bool exclusive = false;
  bool reverse = false;
  ZENTF_FIELDS(exclusive, reverse)

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
