// Holds our declarations of TensorFlow's C API to the configured release's headers, by compiling.
#include <cstddef>
#include <type_traits>

#include "engine/base/dtype.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/experimental/grappler/grappler.h"
#include "tensorflow/c/experimental/pluggable_profiler/pluggable_profiler.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
#include "tensorflow_plugin/tf/functions.h"
#include "tensorflow_plugin/tf/types.h"

namespace ours = zentf::tf;

// Here the names in a signature mean TensorFlow's own types.
#define SAME_SIGNATURE(Result, name, parameters) \
  static_assert(std::is_same_v<decltype(name), Result parameters>, #name);
ZENTF_TF_FUNCTIONS(SAME_SIGNATURE)

#define SAME_FIELD(Type, field)                                           \
  static_assert(offsetof(::Type, field) == offsetof(ours::Type, field) && \
                sizeof(::Type::field) == sizeof(ours::Type::field))

SAME_FIELD(TF_Buffer, data);
SAME_FIELD(TF_Buffer, length);
SAME_FIELD(TF_Buffer, data_deallocator);
SAME_FIELD(TP_OptimizerConfigs, struct_size);
SAME_FIELD(TP_Optimizer, struct_size);
SAME_FIELD(TP_Optimizer, create_func);
SAME_FIELD(TP_Optimizer, optimize_func);
SAME_FIELD(TP_Optimizer, destroy_func);
SAME_FIELD(TP_OptimizerRegistrationParams, struct_size);
SAME_FIELD(TP_OptimizerRegistrationParams, device_type);
SAME_FIELD(TP_OptimizerRegistrationParams, optimizer_configs);
SAME_FIELD(TP_OptimizerRegistrationParams, optimizer);
SAME_FIELD(TP_Profiler, ext);
SAME_FIELD(TP_Profiler, device_type);
SAME_FIELD(TP_ProfilerFns, start);
SAME_FIELD(TP_ProfilerFns, stop);
SAME_FIELD(TP_ProfilerFns, collect_data_xspace);
SAME_FIELD(TF_ProfilerRegistrationParams, profiler);
SAME_FIELD(TF_ProfilerRegistrationParams, profiler_fns);
SAME_FIELD(TF_ProfilerRegistrationParams, destroy_profiler);
SAME_FIELD(TF_ProfilerRegistrationParams, destroy_profiler_fns);

static_assert(std::is_same_v<decltype(TP_Optimizer::optimize_func),
                             void (*)(void*, const TF_Buffer*, const TF_GrapplerItem*, TF_Buffer*,
                                      TF_Status*)>);
static_assert(std::is_same_v<decltype(TP_ProfilerFns::collect_data_xspace),
                             void (*)(const TP_Profiler*, uint8_t*, size_t*, TF_Status*)>);

template <typename A, typename B>
constexpr bool Same(A a, B b) {
  return sizeof(a) == sizeof(b) && static_cast<int>(a) == static_cast<int>(b);
}

static_assert(sizeof(TF_DataType) == sizeof(ours::TF_DataType));
static_assert(Same(TF_OK, ours::TF_OK));
static_assert(Same(TF_CANCELLED, ours::TF_CANCELLED));
static_assert(Same(TF_INVALID_ARGUMENT, ours::TF_INVALID_ARGUMENT));
static_assert(Same(TF_RESOURCE_EXHAUSTED, ours::TF_RESOURCE_EXHAUSTED));
static_assert(Same(TF_ABORTED, ours::TF_ABORTED));
static_assert(Same(TF_OUT_OF_RANGE, ours::TF_OUT_OF_RANGE));
static_assert(Same(TF_UNIMPLEMENTED, ours::TF_UNIMPLEMENTED));
static_assert(Same(TF_INTERNAL, ours::TF_INTERNAL));
static_assert(Same(TF_FLOAT, zentf::DType::kFloat));
static_assert(Same(TF_INT32, zentf::DType::kInt32));
static_assert(Same(TF_INT64, zentf::DType::kInt64));
static_assert(Same(TF_BOOL, zentf::DType::kBool));
static_assert(Same(TF_BFLOAT16, zentf::DType::kBFloat16));

int main() { return 0; }
