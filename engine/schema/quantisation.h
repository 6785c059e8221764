// Tensors whose ranges are known, and the bytes that stand for them.
#pragma once

#include "engine/base/formula.h"
#include "engine/base/quantisation.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Inputs: the low and the high end of a range, as scalars, or as vectors if it is for each channel.
// For Quantisation::Kind::kAffine they are the scale and the zero point.
// Output: their levels, as a matrix of kLevelRows rows.
struct FindLevels {
  Quantisation quantisation;
  ZENTF_FIELDS(quantisation)

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// The least and the greatest of a float tensor's elements and 0, as two scalars. Both are NaN if an
// element is not finite. A model that quantises dynamically takes its ranges from these.
struct Span {
  ZENTF_FIELDS()

  Traits traits() const {
    return {1, 2, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// Inputs: floats and levels. Each value is rounded to its level, and stays a float. A range that
// IsOptional() has no effect here: the rules use it only where integers gain.
struct FakeQuant {
  Quantisation quantisation;
  ZENTF_FIELDS(quantisation)

  Traits traits() const {
    return {2, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// The same rounding of an NHWC image, into DType::kCodes: bytes that carry their levels with them.
// Only a formula, a Cast to float32, a Conv, a Pool and this may read those. It rejects a NaN, so a
// module that has it needs a literal version. The levels stand where a Conv has its filter, and the
// parts and the prologue are as in a Conv.
struct Quantise {
  Quantisation quantisation;
  int32_t parts = 1;
  Formula prologue = {};
  ZENTF_FIELDS(quantisation, parts, prologue)

  bool IsSound() const { return quantisation.FitsBytes() && parts >= 1; }
  Traits traits() const {
    return {1 + parts + EpilogueInputs(prologue),
            1,
            Work::kArithmetic,
            Reuse::kNever,
            Fails::kOnValues,
            kPacksNothing};
  }
};

// A Conv's filter as symmetric integers, of DType::kPacked, for an image of codes in one group.
// Inputs: the filter, the image's levels and, with `has_levels`, those on which the filter lies.
struct PackFilter {
  Quantisation image;
  bool dilated = false;  // Along the width.
  bool has_levels = false;
  Quantisation filter = {};
  ZENTF_FIELDS(image, dilated, has_levels, filter)

  bool IsSound() const { return image.FitsBytes() && !(has_levels && image.per_channel); }
  Traits traits() const {
    return {has_levels ? 3 : 2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
