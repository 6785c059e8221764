// Recurrent layers that a host has as one op. Those that it writes out are a Loop.
#pragma once

#include "engine/base/cell.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Inputs:
//   x        [steps, batch, directions * gates * units], the sums from the layer's input
//   weights  [directions, gates * units, units], which multiply the state, always in float32
//   bias     [directions, units], which only kGruResetAfter reads
//   lengths  [batch]. Beyond its length, a row's outputs are zeros and its states stand still
//   and each first state, [directions, batch, units].
// It gives h of every step, [steps, directions, batch, units], and then the last states.
struct Recurrent {
  Cell cell;
  bool reversed = false;  // The first direction starts at the end. A second goes the other way.
  ZENTF_FIELDS(cell, reversed)

  static constexpr int kFirstState = 4;

  Traits traits() const {
    return {kFirstState + cell.states(), 1 + cell.states(), Work::kLayer,
            Reuse::kAcrossCalls,         Fails::kOnValues,  1};
  }
};

}  // namespace zentf::schema
