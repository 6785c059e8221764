// Operations that look along axes.
#pragma once

#include "engine/base/formula.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Over the last axis.
struct Softmax {
  bool safe = false;  // A row of nothing but minus infinity gives zeros, and not NaN.
  ZENTF_FIELDS(safe)

  Traits traits() const {
    return {1, 1, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// Over `axes` adjacent axes from `first_axis`, which counts from the end if it is negative.
struct Reduce {
  ZENTF_ENUM(Kind, kSum, kMean, kMax)
  Kind kind = Kind::kSum;
  int32_t first_axis = 0;
  int32_t axes = 1;
  bool keep_dims = false;
  ZENTF_FIELDS(kind, first_axis, axes, keep_dims)

  bool IsSound() const { return axes >= 1; }
  Traits traits() const {
    return {1, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// (x - mean) / sqrt(variance + epsilon) over the axes from `first_axis` (as in Reduce) to the last.
// Gamma and beta belong in the epilogue. Inputs: x, then a tensor to add to it first if `residual`.
struct Norm {
  bool centred = true;  // False takes the mean to be zero: RMSNorm.
  bool residual = false;
  int32_t first_axis = -1;
  int32_t axes = 1;  // How many that must be; any other rank is an error.
  float epsilon = 0;
  Formula epilogue;
  ZENTF_FIELDS(centred, residual, first_axis, axes, epsilon, epilogue)

  bool IsSound() const { return axes >= 1; }
  Traits traits() const {
    return {(residual ? 2 : 1) + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

// The same for x [examples, ..., channels], over all the positions of one example and one group of
// consecutive channels.
struct GroupNorm {
  static constexpr int64_t kEachChannel = 0;  // Instance norm.

  int64_t groups = kEachChannel;
  float epsilon = 0;
  Formula epilogue;
  ZENTF_FIELDS(groups, epsilon, epilogue)

  bool IsSound() const { return groups >= 0; }
  Traits traits() const {
    return {1 + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
