#pragma once

#include "engine/executor/executable.h"

namespace zentf::executor {

// As Executable::Run. Where `batching` allows and the batch is large enough, each part of the team
// runs all the steps on its own examples. The parts then never wait for each other, and no
// activation crosses between their caches, which is most of the time of small layers and of loops.
void RunSharded(const Context& context, const Executable& executable,
                const schema::Batching& batching, const Binding& binding,
                std::span<const Tensor> inputs, Outputs outputs);

}  // namespace zentf::executor
