// For ZENTF_DISABLE=region: cuts a program so that the executor sees each fused step by itself.
#pragma once

#include <vector>

#include "engine/schema/region.h"

namespace zentf::pass {

// Consecutive steps of a program. Its inputs and outputs are values of the whole program.
struct Piece {
  schema::Region region;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
};

// Cuts the first version, whose values have `dtypes`. The first piece takes all the inputs, and the
// last gives the results. Unless `cut`, the one piece is the whole region.
std::vector<Piece> CutIntoPieces(const schema::Region& region, const std::vector<DType>& dtypes,
                                 bool cut);

}  // namespace zentf::pass
