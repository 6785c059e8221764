// For ZENTF_DISABLE=region: cuts a program so that the executor sees each fused step by itself.
#pragma once

#include <vector>

#include "tensorflow_plugin/ir/emit.h"

namespace zentf::pass {

// Consecutive steps of a program. Its inputs and outputs are values of the whole program.
struct Piece {
  schema::Program program;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
};

// The first piece takes all the inputs, and the last gives the results. One piece unless `cut`.
std::vector<Piece> CutIntoPieces(const ir::Emitted& emitted, bool cut);

}  // namespace zentf::pass
