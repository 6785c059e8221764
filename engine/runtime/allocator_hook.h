// Lets tests put guard pages around the memory that kernels allocate, or make an allocation fail.
#pragma once

#include <cstddef>
#include <memory>

namespace zentf {

// It must keep the promises of memory.h.
using Allocator = std::shared_ptr<void> (*)(size_t bytes);

// From now on activations, weights and scratch all come from `allocator`. Null restores the
// workspaces. No kernel may be running.
void UseAllocator(Allocator allocator);

}  // namespace zentf
