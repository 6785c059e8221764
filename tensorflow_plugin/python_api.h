// What our Python package asks of the plugin. It may change with any release.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/c_api.h"

extern "C" {

// The address of the direct call with this mark, which is good until that is closed.
ZENTF_EXPORT void* zentf_private_find(int64_t mark);

// `call` is such an address, the numbers of arguments and of results, and each argument's type,
// rank and sizes. `data` has the arguments' addresses. Fills in kResultWords for each result: a
// ticket, its address, its rank and its sizes. Gives 0 if TensorFlow must make this call, as after
// an error.
ZENTF_EXPORT int zentf_private_call(const int64_t* call, void* const* data, int64_t* results);

// Frees a result, after copying it to `destination` unless that is null.
ZENTF_EXPORT void zentf_private_release(void* ticket, void* destination);

ZENTF_EXPORT void zentf_private_close(int64_t mark);

// The limit that decides zentf_thread_budget(), in words.
ZENTF_EXPORT const char* zentf_private_budget_source();

// What the environment asks for, by the names that zentf.compile takes.
ZENTF_EXPORT const char* zentf_private_weights();
ZENTF_EXPORT const char* zentf_private_activations();

// Writes the CPUs that the process may keep busy, in the order in which threads take them, and
// gives their number. There must be room for kMaxThreads.
ZENTF_EXPORT int zentf_private_cpus(int* cpus);

// The pass's latest reports, as a JSON list like a recording's "graphs". Valid until this thread's
// next call.
ZENTF_EXPORT const char* zentf_private_recent_graphs();

// Starts a rehearsal (see runtime/forecast.h), on this machine if `sockets` is 0, and there with
// the budget. It needs a recording to be on.
ZENTF_EXPORT void zentf_private_rehearse(int sockets, int clusters, int cores);

// Ends it and gives the forecast as JSON, valid until this thread's next call.
ZENTF_EXPORT const char* zentf_private_forecast();
}
