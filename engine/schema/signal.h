// Spectra. Inside a program a complex tensor is two float tensors of one shape, its real and its
// imaginary parts, so that formulas and layouts need no complex forms.
#pragma once

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Along the last axis. RFFT takes a signal and the vector [length], and gives the two parts of its
// spectrum. IRFFT, the inverse, takes those parts and that vector.
struct Fourier {
  bool inverse = false;
  bool pads = false;  // RFFT appends zeros to a signal that is shorter than the length.
  ZENTF_FIELDS(inverse, pads)

  bool IsSound() const { return !(inverse && pads); }
  Traits traits() const {
    return {inverse ? 3 : 2,     inverse ? 1 : 2,  Work::kLayer,
            Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// From the two parts to the host's complex64, in which they alternate.
struct ToComplex {
  ZENTF_FIELDS()

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

struct FromComplex {
  ZENTF_FIELDS()

  Traits traits() const {
    return {1, 2, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
