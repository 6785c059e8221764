// Operations that let layers run on only those rows which can reach an output; see
// rules/padding/padding.cc.
//
// A row is all that a tensor [examples, positions, ...] has for one position of one example. A
// tensor of `rows`, which is bool [examples, positions], says which are kept: for each example one
// run of positions. A packed tensor is [1, kept rows, ...].
//
// A row that is left out may still be multiplied by zero, or be a key whose weight is zero. That
// changes nothing only if the row is finite, and its score not huge. So some steps take a `peak`: a
// bound on all that would have been computed so far. They throw Unproven if it is too large, and
// the call then runs again with every row.
#pragma once

#include <vector>

#include "engine/base/formula.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// The largest peak that proves anything. A norm can still sum the squares of such values.
inline constexpr float kLargestPeak = 1e15F;

// The two formulas of an Attention whose queries, or keys, or both, are among the rows.
struct RowMask {
  int32_t rank = 3;  // Of the scores, whose first axis is the examples.
  bool has_queries = false;
  bool has_keys = false;
  Formula scores;
  Formula weights;
  ZENTF_FIELDS(rank, has_queries, has_keys, scores, weights)

  bool IsSound() const { return rank >= 3 && rank <= 64; }
  int64_t inputs() const { return EpilogueInputs(scores) + EpilogueInputs(weights); }
};

// Chooses the rows: those that are wanted, and the keys that those can see, and so on. Inputs:
// - the examples and positions of each tensor that will be packed, which must all be alike;
// - `picks` tensors of the numbers of wanted rows;
// - `masks` tensors that broadcast to the rows, and want those where they are not zero;
// - the further inputs of each attention's formulas.
// Outputs: the rows, and how many of its first positions every example keeps.
struct FindRows {
  int32_t picks = 0;
  int32_t masks = 0;
  std::vector<RowMask> attentions = {};
  ZENTF_FIELDS(picks, masks, attentions)

  bool IsSound() const { return picks >= 0 && masks >= 0; }
  Traits traits() const {
    int64_t inputs = int64_t{1} + picks + masks;
    for (const RowMask& attention : attentions) inputs += attention.inputs();
    return {inputs, 2, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// Inputs: a tensor whose first two axes broadcast to the rows, and the rows.
struct PackRows {
  ZENTF_FIELDS()

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// Inputs: a packed tensor, its rows and a peak. The other rows become zeros.
struct UnpackRows {
  ZENTF_FIELDS()

  Traits traits() const {
    return {3, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// The largest absolute value, or the largest Euclidean length along the last axis or along the one
// before it. It is a scalar, and infinite if there is a NaN.
struct Magnitude {
  ZENTF_ENUM(Of, kElements, kRows, kColumns)
  Of of = Of::kElements;
  ZENTF_FIELDS(of)

  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
