// The engine in C, for the Python module _zentf. It may change with any release.
#pragma once

#include <cstdint>

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ZENTF_PRIVATE_EXPORT __attribute__((visibility("default")))

extern "C" {

// An executor::Buffer. `dtype` is a zentf::DType. An output has no strides, and no key.
struct zentf_private_buffer {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;
  void* data;
  uint64_t id;
  uint64_t version;
};

// Each of the next two gives null if it fails. This then says why, until the thread's next call.
ZENTF_PRIVATE_EXPORT const char* zentf_private_graph_error();

// A model, from the text of compiler/parse.h.
ZENTF_PRIVATE_EXPORT void* zentf_private_compile(const char* text);
ZENTF_PRIVATE_EXPORT void zentf_private_free_model(void* model);

// Gives the outputs.
ZENTF_PRIVATE_EXPORT void* zentf_private_run_model(void* model, const zentf_private_buffer* inputs,
                                                   int count, int threads);
// False past the last. The buffer lasts as long as the outputs.
ZENTF_PRIVATE_EXPORT bool zentf_private_output(const void* outputs, int index,
                                               zentf_private_buffer* output);
ZENTF_PRIVATE_EXPORT void zentf_private_free_outputs(void* outputs);

// schema::Description() and schema::Header().
ZENTF_PRIVATE_EXPORT const char* zentf_private_schema();
ZENTF_PRIVATE_EXPORT const char* zentf_private_header(int* length);

// The machine's peaks. The first keeps the multipliers full, in the precision that is set, and
// gives the operations done. The second reads memory as fast as it can.
ZENTF_PRIVATE_EXPORT double zentf_private_multiply_add(int64_t rounds, int threads);
ZENTF_PRIVATE_EXPORT void zentf_private_read(const float* values, int64_t count, int threads);
}
