// The engine in C, for the front ends in Python and the module _zentf. It may change with any
// release.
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

// Why this thread's last call of those below has failed. One that gives a pointer then gives null.
ZENTF_PRIVATE_EXPORT const char* zentf_private_graph_error();

// A model, from the text of compiler/parse.h. An empty name of a precision is the environment's.
// As in PyTorch, adding 0 clears the sign of a -0.
ZENTF_PRIVATE_EXPORT void* zentf_private_compile(const char* text, const char* weights,
                                                 const char* activations, bool calibrated);
// JSON, valid until the thread's next call: the steps "taken", as in reports; the inputs that are
// "cached", which alone need keys; and whether it "can_split_batch" into shards.
ZENTF_PRIVATE_EXPORT const char* zentf_private_describe_model(const void* model);
ZENTF_PRIVATE_EXPORT void zentf_private_free_model(void* model);

// Gives the outputs.
ZENTF_PRIVATE_EXPORT void* zentf_private_run_model(void* model, const zentf_private_buffer* inputs,
                                                   int count, int threads);
// False past the last. The buffer lasts as long as the outputs.
ZENTF_PRIVATE_EXPORT bool zentf_private_output(const void* outputs, int index,
                                               zentf_private_buffer* output);
ZENTF_PRIVATE_EXPORT void zentf_private_free_outputs(void* outputs);

// A call whose outputs the host has allocated. Python makes these flat lists far more quickly than
// it would fill in buffers:
//
//   layouts       The type, rank, sizes and strides of each input, and then of each output.
//   addresses     Likewise.
//   keys          The id and the version of each input that is cached.
//   magnitudes    For each state; see executor::Buffer. A negative one stands for none.
//   parallel_for  Null, or a zentf::ParallelFor.
//
// It flushes denormals only if the calling thread does.
//
// Gives 0 on success, 1 if the inputs were rejected and the states are as they were, 2 if memory
// ran out, and 3 for a fault of ours.
ZENTF_PRIVATE_EXPORT int zentf_private_run_into(void* model, const int64_t* layouts,
                                                void* const* addresses, const uint64_t* keys,
                                                float* magnitudes, void* parallel_for, int threads,
                                                bool deterministic);

// zentf::KernelsAreWanted
ZENTF_PRIVATE_EXPORT bool zentf_private_kernels_are_wanted();

// executor::ForgetWeight
ZENTF_PRIVATE_EXPORT void zentf_private_forget_weight(uint64_t id);

// schema::Description() and schema::Header().
ZENTF_PRIVATE_EXPORT const char* zentf_private_schema();
ZENTF_PRIVATE_EXPORT const char* zentf_private_header(int* length);

// The machine's peaks. The first keeps the multipliers full, in the precision that is set, and
// gives the operations done. The second reads memory as fast as it can.
ZENTF_PRIVATE_EXPORT double zentf_private_multiply_add(int64_t rounds, int threads);
ZENTF_PRIVATE_EXPORT void zentf_private_read(const float* values, int64_t count, int threads);
}
