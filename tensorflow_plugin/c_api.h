// What a program can ask the zentf library, and how it runs an exported model. Every function is
// thread-safe, and works whether or not TensorFlow is in the process. Strings belong to the
// library.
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

// Models from zentf.export or `zentf export`. They need none of TensorFlow's libraries.

// NOLINTBEGIN(modernize-use-using): this is C.
typedef enum {
  ZENTF_OK = 0,
  ZENTF_BAD_FILE = 1,   // It is missing, damaged, cut short, or from a newer release.
  ZENTF_BAD_INPUT = 2,  // A wrong type or shape, or a value such as an id that is out of range.
  ZENTF_OUT_OF_MEMORY = 3,
  ZENTF_INTERNAL_ERROR = 4
} zentf_status;

// The numbers are those of TensorFlow's DataType.
typedef enum {
  ZENTF_FLOAT32 = 1,
  ZENTF_INT32 = 3,
  ZENTF_UINT8 = 4,
  ZENTF_INT8 = 6,
  ZENTF_INT64 = 9,
  ZENTF_BOOL = 10,  // One byte, which is 0 or 1.
  ZENTF_FLOAT16 = 19
} zentf_dtype;

// Dense and row-major.
typedef struct {
  const char* name;  // An input may leave it null. If it has one, that is checked.
  zentf_dtype dtype;
  int rank;
  const int64_t* shape;
  const void* data;
} zentf_tensor;

typedef struct zentf_model zentf_model;
typedef struct zentf_results zentf_results;
// NOLINTEND(modernize-use-using)

// Why this thread's last call that failed did so. It is valid until the next one fails.
ZENTF_EXPORT const char* zentf_error(void);

ZENTF_EXPORT zentf_status zentf_load(const char* path, zentf_model** model);

// No call may be running. Null is allowed.
ZENTF_EXPORT void zentf_unload(zentf_model* model);

// What the model takes and gives, from index 0 on, without data. Null past the last. A size is -1
// if it is not known until the call, and so may be an output's rank.
ZENTF_EXPORT const zentf_tensor* zentf_model_input(const zentf_model* model, int index);
ZENTF_EXPORT const zentf_tensor* zentf_model_output(const zentf_model* model, int index);

// `inputs` are in the model's order, and are only read. Many threads may run one model at once.
ZENTF_EXPORT zentf_status zentf_run(zentf_model* model, const zentf_tensor* inputs, int count,
                                    zentf_results** results);

// Null past the last. It is valid until the results are freed, even if their model has gone.
ZENTF_EXPORT const zentf_tensor* zentf_result(const zentf_results* results, int index);
ZENTF_EXPORT void zentf_free_results(zentf_results* results);

#ifdef __cplusplus
}
#endif

#endif  // ZENTF_C_API_H_
