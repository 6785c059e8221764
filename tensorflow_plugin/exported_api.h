// What our Python package asks about exported models, beyond c_api.h. It may change with any
// release. A string is valid until this thread's next call, and null after a failure.
#pragma once

#include <cstdint>

#include "tensorflow_plugin/c_api.h"

extern "C" {

// JSON: the file's "checksum" and its "functions", as docs/export-format.md describes them.
ZENTF_EXPORT const char* zentf_private_contents(const zentf_model* model);

// JSON: the "inputs" and "outputs" of one function, each with its "name", "dtype" and "shape", and
// whether it "has_state".
ZENTF_EXPORT const char* zentf_private_signature(zentf_model* model, int function);

// `call` is the model's address, the function, the number of arguments, and then their words; see
// array_api.h.
ZENTF_EXPORT zentf_status zentf_private_run(const int64_t* call, void* const* data,
                                            int64_t* results);

// JSON: the nodes of a serialised graph that keep it from being exported.
ZENTF_EXPORT const char* zentf_private_refusals(const char* graph, int64_t bytes);

// For the end of a file of which `bytes` have been written.
ZENTF_EXPORT zentf_status zentf_private_checksum(const char* path, int64_t bytes,
                                                 uint64_t* checksum);
}
