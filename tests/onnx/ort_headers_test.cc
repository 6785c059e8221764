// Holds our declarations of ONNX Runtime's C API to the real headers, by compiling.
#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#include "onnxruntime_plugin/ort/functions.h"
#include "onnxruntime_plugin/ort/types.h"

namespace ours = zentf::ort;

// Here the names in a signature mean ONNX Runtime's own types. Some of its functions are noexcept.
#define SAME_ENTRY(Table, place, Result, name, parameters)                \
  static_assert(offsetof(Table, name) == (place) * sizeof(void*), #name); \
  static_assert(std::is_convertible_v<decltype(Table::name), Result(*) parameters>, #name);
#define IN_API(...) SAME_ENTRY(OrtApi, __VA_ARGS__)
#define IN_PROVIDER_API(...) SAME_ENTRY(OrtEpApi, __VA_ARGS__)
ZENTF_ORT_FUNCTIONS(IN_API)
ZENTF_ORT_LATER_FUNCTIONS(IN_API)
ZENTF_ORT_PROVIDER_FUNCTIONS(IN_PROVIDER_API)

// Our structs have types of their own, so each is compared by what the calling convention sees.
template <typename Type>
using AsPassed = std::conditional_t<std::is_pointer_v<Type>, void*, Type>;
template <typename Field>
struct Convention {
  using Type = Field;
};
template <typename Result, typename... Parameters, bool kNoexcept>
struct Convention<Result (*)(Parameters...) noexcept(kNoexcept)> {
  using Type = AsPassed<Result>(AsPassed<Parameters>...);
};

#define SAME_FIELD(Struct, field)                                             \
  static_assert(offsetof(::Struct, field) == offsetof(ours::Struct, field) && \
                std::is_same_v<Convention<decltype(::Struct::field)>::Type,   \
                               Convention<decltype(ours::Struct::field)>::Type>)

SAME_FIELD(OrtApiBase, GetApi);
SAME_FIELD(OrtApiBase, GetVersionString);
SAME_FIELD(OrtNodeFusionOptions, ort_version_supported);
SAME_FIELD(OrtNodeFusionOptions, drop_constant_initializers);
SAME_FIELD(OrtNodeComputeInfo, ort_version_supported);
SAME_FIELD(OrtNodeComputeInfo, CreateState);
SAME_FIELD(OrtNodeComputeInfo, Compute);
SAME_FIELD(OrtNodeComputeInfo, ReleaseState);
SAME_FIELD(OrtEp, ort_version_supported);
SAME_FIELD(OrtEp, GetName);
SAME_FIELD(OrtEp, GetCapability);
SAME_FIELD(OrtEp, Compile);
SAME_FIELD(OrtEp, ReleaseNodeComputeInfos);
SAME_FIELD(OrtEpFactory, ort_version_supported);
SAME_FIELD(OrtEpFactory, GetName);
SAME_FIELD(OrtEpFactory, GetVendor);
SAME_FIELD(OrtEpFactory, GetSupportedDevices);
SAME_FIELD(OrtEpFactory, CreateEp);
SAME_FIELD(OrtEpFactory, ReleaseEp);
SAME_FIELD(OrtEpFactory, GetVendorId);
SAME_FIELD(OrtEpFactory, GetVersion);
SAME_FIELD(OrtEpFactory, CreateAllocator);
SAME_FIELD(OrtEpFactory, ReleaseAllocator);
SAME_FIELD(OrtEpFactory, CreateDataTransfer);
SAME_FIELD(OrtEpFactory, IsStreamAware);
static_assert(sizeof(OrtEp) <= sizeof(ours::OrtEp) &&
              sizeof(OrtEpFactory) <= sizeof(ours::OrtEpFactory));

#define SAME_NUMBER(name)                             \
  static_assert(sizeof(name) == sizeof(ours::name) && \
                static_cast<int>(name) == static_cast<int>(ours::name))

SAME_NUMBER(ORT_FAIL);
SAME_NUMBER(ORT_INVALID_ARGUMENT);
SAME_NUMBER(OrtHardwareDeviceType_CPU);
SAME_NUMBER(ONNX_TYPE_UNKNOWN);
SAME_NUMBER(ONNX_TYPE_TENSOR);
SAME_NUMBER(ORT_OP_ATTR_UNDEFINED);
SAME_NUMBER(ORT_OP_ATTR_INT);
SAME_NUMBER(ORT_OP_ATTR_INTS);
SAME_NUMBER(ORT_OP_ATTR_FLOAT);
SAME_NUMBER(ORT_OP_ATTR_FLOATS);
SAME_NUMBER(ORT_OP_ATTR_STRING);
SAME_NUMBER(ORT_OP_ATTR_STRINGS);
SAME_NUMBER(ORT_OP_ATTR_GRAPH);
SAME_NUMBER(ORT_OP_ATTR_TENSOR);
static_assert(sizeof(ONNXTensorElementDataType) == sizeof(ours::ONNXTensorElementDataType));
