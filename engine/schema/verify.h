#pragma once

#include "engine/schema/module.h"

namespace zentf::schema {

// Throws InvalidArgument unless every field is in range, every step has the inputs and outputs that
// its traits ask for, and every value is made before it is read. The kernels rely on all of that.
void Verify(const Module& module);
void Verify(const Program& program);

}  // namespace zentf::schema
