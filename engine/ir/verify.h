#pragma once

#include <stdexcept>

#include "engine/ir/function.h"

namespace zentf::ir {

// A fault of the pass.
class Unsound : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

// Throws Unsound unless each node that the results need is among its inputs' users, can see their
// scopes, has as many inputs and outputs as its traits say, and has types that inference bears out.
void Verify(Function& function);

}  // namespace zentf::ir
