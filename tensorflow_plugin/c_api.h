// What a host can ask the zentf plugin. Every function is thread-safe, and works whether or not
// TensorFlow is in the process. Strings belong to the library.
#ifndef ZENTF_C_API_H_
#define ZENTF_C_API_H_

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): C hosts include this too.

#define ZENTF_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

ZENTF_EXPORT const char* zentf_version(void);

// The file that this copy of the library came from, for TF_LoadPluggableDeviceLibrary.
ZENTF_EXPORT const char* zentf_library_path(void);

// The instruction set of the kernels: "portable", "avx2", "avx512" or "avx512_bf16".
ZENTF_EXPORT const char* zentf_isa(void);

ZENTF_EXPORT const char* zentf_cpu_name(void);

// The least of the affinity mask, the cgroup quota, OMP_NUM_THREADS unless TensorFlow's intra-op
// threads were set and, once a kernel has run, the number of those.
ZENTF_EXPORT int zentf_thread_budget(void);

// 1 if TensorFlow has loaded this copy of the library and hands its graphs to it, or else 0.
ZENTF_EXPORT int zentf_active(void);

// Why zentf_active() is 0, and how to mend that. Empty if it is 1.
ZENTF_EXPORT const char* zentf_inactive_reason(void);

// The names of our ops, such as "_ZentfMatMul", from index 0 on. Null past the last.
ZENTF_EXPORT const char* zentf_op_name(int index);

// How often the op has run in this process. 0 for an unknown name.
ZENTF_EXPORT uint64_t zentf_kernel_calls(const char* op_name);

// Forgets the last recording, and records what the graph pass does and how long each step takes.
ZENTF_EXPORT void zentf_start_recording(void);

// Ends the recording and returns it as JSON, valid until this thread's next call:
//   {"graphs": [the report on each graph optimised],
//    "steps": [{"node": "dense/MatMul", "op": "_ZentfMatMul", "calls": 3, "seconds": 0.001}]}
// A loop's seconds leave out those of the steps in it, so the seconds add up.
ZENTF_EXPORT const char* zentf_stop_recording(void);

#ifdef __cplusplus
}
#endif

#endif  // ZENTF_C_API_H_
