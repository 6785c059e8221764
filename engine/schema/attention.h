#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/base/formula.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// weights(softmax(scores(q x transposed k))) x v, without storing the whole score matrix.
// Inputs: q, k, v; past_k and past_v if `past`; the further inputs of `scores`; those of `weights`.
//
// Transposed by their axes (as by Transpose's perm), q, k and v are [..., T, D], [..., S, D] and
// [..., S, E], of one rank, with leading axes that broadcast. The output is [..., T, E] transposed
// by `output_axes`. The formulas see [..., T, S]; their inputs may enlarge any axis but S.
struct Attention {
  std::vector<int32_t> q_axes, k_axes, v_axes, output_axes;
  bool past = false;       // past_k and past_v, laid out as k and v, come before them along S.
  int32_t kv_repeats = 1;  // Along the last leading axis, query head h reads head h / kv_repeats.
  Formula scores;          // Scale and masks.
  Formula weights;
  // If one is not empty, that input is a stack of caches, and k or v is the part at this subscript.
  // It has an index for each of the stack's axes, or kWholeAxis.
  std::vector<int64_t> k_subscript = {}, v_subscript = {};
  ZENTF_FIELDS(q_axes, k_axes, v_axes, output_axes, past, kv_repeats, scores, weights, k_subscript,
               v_subscript)

  static constexpr int64_t kWholeAxis = -1;

  bool IsSound() const {
    std::vector<int32_t> all(q_axes.size());
    std::iota(all.begin(), all.end(), 0);
    const auto permutes = [&](const std::vector<int32_t>& axes) {
      return std::is_permutation(all.begin(), all.end(), axes.begin(), axes.end());
    };
    return kv_repeats >= 1 && all.size() >= (kv_repeats > 1 ? 3 : 2) && permutes(q_axes) &&
           permutes(k_axes) && permutes(v_axes) && permutes(output_axes) &&
           (!past || (k_subscript.empty() && v_subscript.empty()));
  }
  Traits traits() const {
    return {(past ? 5 : 3) + EpilogueInputs(scores) + EpilogueInputs(weights),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

// A rotary embedding: x * cosines + [-second half of x, first half of x] * sines, along the last
// axis. Inputs: those three. The tables have one shape, and broadcast to x along its other axes.
struct Rotary {
  ZENTF_FIELDS()

  Traits traits() const {
    return {3, 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
