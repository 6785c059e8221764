// What zentf.compile asks of the plugin, in zentf/_call/direct.py. It may change with any release.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/c_api.h"

extern "C" {

// `call` is a mark, the numbers of arguments and of results, and each argument's type, rank and
// sizes. `data` has the arguments' addresses. Fills in kResultWords for each result: a ticket, its
// address, its rank and its sizes. Gives 0 if TensorFlow must make this call, as after an error.
ZENTF_EXPORT int zentf_private_call(const int64_t* call, void* const* data, int64_t* results);

// Frees a result, after copying it to `destination` unless that is null.
ZENTF_EXPORT void zentf_private_release(void* ticket, void* destination);

ZENTF_EXPORT void zentf_private_close(int64_t mark);
}
