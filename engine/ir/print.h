#pragma once

#include <string>

#include "engine/ir/function.h"

namespace zentf::ir {

// Such as "Float[s1,8]". A symbol is s and its number, and ? is not known.
std::string ToText(const Type& type);

// A line for each node that the results need, as in "%4 = Softmax(%3) : Float[s1,8]  # name".
// Those in a loop are indented.
std::string ToText(Function& function);

}  // namespace zentf::ir
