// A causal mask, or one made of a padding mask for queries and another for keys, has an element
// for every pair of them. Attention keeps its memory linear by computing such a mask inside its
// formula, from the vectors that it is made of.
#pragma once

#include "engine/rules/formulas.h"

namespace zentf::rules {

// Makes `mask`, which broadcasts against the scores, known to the formula in that way if it is
// worth it and takes at most `room` instructions. Gives how many it took.
int InlineMask(ir::Builder& builder, FormulaBuilder& formula, ir::Value mask, int room);

}  // namespace zentf::rules
