#pragma once

#include "tensorflow_plugin/ops/operator.h"

namespace zentf::ops {

// Runs a region's program. Where its batching allows and the batch is large enough, each thread
// runs all the steps on its own examples. Threads then never wait for each other, and no activation
// crosses between their caches, which is most of the time of small layers and of loops.
Operator MakeSharded(const schema::Program& program);

}  // namespace zentf::ops
