// Runs a program that updates some of its inputs; see schema::State.
//
// Take a key/value cache: the program computes `next = Update(cache, keys, position)` and attends
// to `next`. The cache is lent to the program, so the Update writes one row in place, and `next`
// already lies where it belongs. The Update first saves that row, which is put back if a later step
// fails. Any other state, such as an LSTM's, is only read while the program runs, and its next
// value is copied over it at the end.
#pragma once

#include <span>

#include "engine/executor/executable.h"
#include "engine/schema/module.h"

namespace zentf::executor {

// Afterwards each state's result is its input, with the magnitude of the new elements if that is
// known, and no other output lies in a state. If it throws, the states are as they were.
void RunWithStates(const Context& context, const Executable& executable, const Binding& binding,
                   std::span<const schema::State> states, std::span<const Tensor> inputs,
                   Outputs outputs);

}  // namespace zentf::executor
