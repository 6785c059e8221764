#pragma once

#include "tensorflow_plugin/executor/executable.h"

namespace zentf::executor {

// Runs a region's program. Where its batching allows and the batch is large enough, each thread
// runs all the steps on its own examples. Threads then never wait for each other, and no activation
// crosses between their caches, which is most of the time of small layers and of loops.
Operator MakeSharded(const schema::Program& program);

}  // namespace zentf::executor
