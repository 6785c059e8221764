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
  // For these two, see padding.h. The examples are then the first axis of each tensor and of the
  // scores. If q and the output are packed, their rows are one more input.
  bool packs_queries = false;
  // Unless all the keys are there, three more inputs follow. The first is the rows of k and v, or
  // the number of the first positions that they have. Then come a bound on the keys, and a peak.
  ZENTF_ENUM(Keys, kAll, kPacked, kFirst)
  Keys keys = Keys::kAll;
  bool safe = false;  // As in Softmax.
  ZENTF_FIELDS(q_axes, k_axes, v_axes, output_axes, past, kv_repeats, scores, weights, k_subscript,
               v_subscript, packs_queries, keys, safe)

  static constexpr int64_t kWholeAxis = -1;

  int64_t operands() const { return past ? 5 : 3; }
  int64_t mask_inputs() const { return EpilogueInputs(scores) + EpilogueInputs(weights); }
  bool lacks_rows() const { return packs_queries || keys != Keys::kAll; }
  // Then k and v may be 16-bit floats, of which only the keys that matter are read.
  bool MayReadNarrowCaches() const {
    return !past && keys == Keys::kAll && k_subscript.empty() && v_subscript.empty();
  }

  bool IsSound() const {
    std::vector<int32_t> all(q_axes.size());
    std::iota(all.begin(), all.end(), 0);
    const auto permutes = [&](const std::vector<int32_t>& axes) {
      return std::is_permutation(all.begin(), all.end(), axes.begin(), axes.end());
    };
    // The examples come first, and the positions second, in all that may be packed.
    const auto has_rows = [&](const std::vector<int32_t>& axes) {
      return axes.size() >= 3 && axes[0] == 0 && axes.end()[-2] == 1;
    };
    if (packs_queries && !(has_rows(q_axes) && output_axes.size() >= 3 && output_axes[0] == 0 &&
                           output_axes[1] + 2 == std::ssize(output_axes))) {
      return false;
    }
    if (keys != Keys::kAll &&
        !(has_rows(k_axes) && has_rows(v_axes) && k_subscript.empty() && v_subscript.empty())) {
      return false;
    }
    return kv_repeats >= 1 && all.size() >= (kv_repeats > 1 ? 3U : 2U) + (lacks_rows() ? 1 : 0) &&
           permutes(q_axes) && permutes(k_axes) && permutes(v_axes) && permutes(output_axes) &&
           (!past || (k_subscript.empty() && v_subscript.empty() && !lacks_rows()));
  }
  Traits traits() const {
    return {operands() + mask_inputs() + (packs_queries ? 1 : 0) + (keys != Keys::kAll ? 3 : 0),
            1,
            Work::kLayer,
            lacks_rows() ? Reuse::kInCall : Reuse::kAcrossCalls,
            keys != Keys::kAll ? Fails::kOnValues : Fails::kOnShapes,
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
