// Operations that give a matrix of DType::kPacked, which only a product's b may be. They end a
// recipe for weights, so that what they are made from need not be kept.
#pragma once

#include "engine/base/precision.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// (codes - zeros) * scales, or over the scales. Inputs: a matrix of int8 or uint8 codes, then the
// scales and the zeros, which broadcast to it.
struct PackCodes {
  bool transposed = false;
  bool divides = false;
  ZENTF_FIELDS(transposed, divides)

  Traits traits() const {
    return {3, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// A matrix of floats, in a scheme of our choice.
struct Compress {
  bool transposed = false;
  Scheme scheme;
  ZENTF_FIELDS(transposed, scheme)

  bool IsSound() const { return IsInteger(scheme.weights); }
  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
