#pragma once

#include "tensorflow_plugin/pass/compile.h"

namespace zentf::pass {

// How to call the region in place of its function. It has no mark unless the function has one, and
// does nothing but run the region.
region_op::Wiring FindWiring(const lowering::Facts& facts, const Survey& survey,
                             const CompiledRegion& region);

}  // namespace zentf::pass
