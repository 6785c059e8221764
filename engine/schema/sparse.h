// Operations on the parts of sparse and ragged tensors. Each has the inputs, results and errors of
// the TensorFlow op named beside it.
#pragma once

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// SparseReshape(indices, shape, new shape) gives the indices and the shape.
struct SparseReshape {
  ZENTF_FIELDS()

  Traits traits() const {
    return {3, 2, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// SparseFillEmptyRows(indices, values, shape, default), or RaggedFillEmptyRows(rows, values, their
// number, default). Gives indices, values, which rows were empty, and where each value went.
struct FillEmptyRows {
  bool ragged = false;
  ZENTF_FIELDS(ragged)

  Traits traits() const {
    return {4, 4, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// tf.repeat(values, counts), of two integer vectors of one size. A negative count is none.
struct Repeat {
  ZENTF_FIELDS()

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

}  // namespace zentf::schema
