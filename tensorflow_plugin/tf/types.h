// The types of TensorFlow's C API, declared here so that the plugin builds without TensorFlow.
// A test holds them, and functions.h, to the real headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace zentf::tf {

struct TF_AllocatorAttributes;
struct TF_GraphProperties;
struct TF_GrapplerItem;
struct TF_KernelBuilder;
struct TF_OpDefinitionBuilder;
struct TF_OpKernelConstruction;
struct TF_OpKernelContext;
struct TF_ShapeInferenceContext;
struct TF_Status;
struct TF_Tensor;

enum TF_DataType : uint32_t {};  // Numbered as DType is.

enum TF_Code : uint32_t {
  TF_OK = 0,
  TF_CANCELLED = 1,
  TF_INVALID_ARGUMENT = 3,
  TF_RESOURCE_EXHAUSTED = 8,
  TF_ABORTED = 10,
  TF_OUT_OF_RANGE = 11,
  TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13,
};

struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length);
};

// Switches for TensorFlow's own passes follow. We leave them all as they are.
struct TP_OptimizerConfigs {
  size_t struct_size;
  void* ext;
};

struct TP_Optimizer {
  size_t struct_size;
  void* ext;
  void* (*create_func)();
  void (*optimize_func)(void*, const TF_Buffer*, const TF_GrapplerItem*, TF_Buffer*, TF_Status*);
  void (*destroy_func)(void*);
};

struct TP_OptimizerRegistrationParams {
  size_t struct_size;
  void* ext;
  int32_t major_version;
  int32_t minor_version;
  int32_t patch_version;
  const char* device_type;
  TP_OptimizerConfigs* optimizer_configs;
  TP_Optimizer* optimizer;
};

struct TP_Profiler {
  size_t struct_size;
  void* ext;
  const char* device_type;
};

struct TP_ProfilerFns {
  size_t struct_size;
  void* ext;
  void (*start)(const TP_Profiler*, TF_Status*);
  void (*stop)(const TP_Profiler*, TF_Status*);
  void (*collect_data_xspace)(const TP_Profiler*, uint8_t* buffer, size_t* size, TF_Status*);
};

struct TF_ProfilerRegistrationParams {
  size_t struct_size;
  void* ext;
  int32_t major_version;
  int32_t minor_version;
  int32_t patch_version;
  TP_Profiler* profiler;
  TP_ProfilerFns* profiler_fns;
  void (*destroy_profiler)(TP_Profiler*);
  void (*destroy_profiler_fns)(TP_ProfilerFns*);
};

// The first members of Eigen::ThreadPoolDevice.
struct ThreadPoolDevice {
  void* pool;
  int threads;
};

}  // namespace zentf::tf
