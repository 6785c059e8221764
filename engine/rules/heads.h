#pragma once

#include "engine/ir/builder.h"

namespace zentf::rules {

// Libraries merge two axes of the scores for attention's products, and part them for each mask:
// BART the batch and the heads, and Gemma a group of heads and their queries. This redoes all from
// `product` to the second one with the axes apart, and gives the new first product, or else null.
ir::Node* UnfoldHeads(ir::Builder& builder, ir::Node& product);

}  // namespace zentf::rules
