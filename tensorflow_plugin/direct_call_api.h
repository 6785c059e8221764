// How our Python package makes a direct call (tf_ops/direct_call.h). It may change with any
// release.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/array_api.h"

extern "C" {

// The address of the direct call with this mark, which is good until that is closed.
ZENTF_EXPORT void* zentf_private_find(int64_t mark);

ZENTF_EXPORT void zentf_private_close(int64_t mark);

// For the address that _ZentfWatchVariables gave; see tf_ops/weight_watch.h.
ZENTF_EXPORT int zentf_private_are_unchanged(const void* watch);
ZENTF_EXPORT void zentf_private_end_watch(void* watch);

// `call` is such an address, the numbers of arguments and of results, and then the arguments'
// words; see array_api.h. Gives 0, or 1 if TensorFlow must make this call, as after an error. Gives
// 2 if memory ran out in a call that may have written to variables, and so must not be repeated.
ZENTF_EXPORT int zentf_private_call(const int64_t* call, void* const* data, int64_t* results);
}
