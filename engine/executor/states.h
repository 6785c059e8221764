// Runs a program that updates some of its inputs; see schema::State.
//
// Take a key/value cache: the program computes `next = Update(cache, keys, position)` and attends
// to `next`. The cache is lent to the program as a tensor that it may overwrite, so the Update
// writes one row in place, and `next` already lies where it belongs. Any other state, such as an
// LSTM's, is only read while the program runs, and its next value is copied over it at the end.
#pragma once

#include <span>
#include <vector>

#include "engine/executor/executable.h"
#include "engine/schema/module.h"

namespace zentf::executor {

// The inputs among `states` whose next value is themselves, updated in parts.
std::vector<int32_t> UpdatedInParts(const schema::Program& program,
                                    std::span<const schema::State> states);

// If it throws, the states that are not `lent` are as they were.
void RunWithStates(const Context& context, const Executable& executable, const Binding& binding,
                   std::span<const schema::State> states, std::span<const int32_t> lent,
                   std::span<const Tensor> inputs, Outputs outputs);

}  // namespace zentf::executor
