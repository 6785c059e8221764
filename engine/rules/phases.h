// The rules run in phases. Each phase may assume that the function holds nothing which only a later
// one makes. FuseEpilogue, for example, need not ask whether a layer has an epilogue already.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/schema/program.h"

namespace zentf::rules {

enum class Phase : uint8_t {
  // Brings the many spellings of a layer to one. Only these operations come from front ends.
  kCanonicalise,
  // Finds the layers that are written out as arithmetic: norms, attention and lookups. It makes no
  // operation that a front end could not have given.
  kRecogniseLayers,
  // Packs the rows that can reach an output, so that the layers skip the padding.
  kSpareRows,
  // Turns rounded tensors into codes, gathers elementwise nodes into formulas and epilogues, and
  // chooses the formats of weights.
  kFuseFormulas,
  // Moves what depends on weights alone into Weights steps.
  kCacheWeights,
  // Joins neighbouring layers into one step, and gives convolutions their parts and prologues.
  kJoinLayers,
};

std::string_view NameOf(Phase phase);

// The first phase in which a function may hold the operation.
Phase FirstPhaseOf(const schema::Operation& operation);

}  // namespace zentf::rules
