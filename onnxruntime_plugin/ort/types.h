// The types of ONNX Runtime's C API that we use, as they are in release 1.23.
//
// tests/onnx/ort_headers_test.cc holds them to the real headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace zentf::ort {

// ONNX Runtime reads only those members of our structs that this release has.
inline constexpr uint32_t kApiVersion = 23;

struct OrtAllocator;
struct OrtApi;
struct OrtDataTransferImpl;
struct OrtEpApi;
struct OrtEpDevice;
struct OrtEpGraphSupportInfo;
struct OrtGraph;
struct OrtHardwareDevice;
struct OrtKernelContext;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtMemoryInfo;
struct OrtModelMetadata;
struct OrtNode;
struct OrtNodeComputeContext;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTypeInfo;
struct OrtValue;
struct OrtValueInfo;

// NOLINTBEGIN(performance-enum-size): they are C's.
enum OrtErrorCode : int { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum OrtHardwareDeviceType : int { OrtHardwareDeviceType_CPU = 0 };
enum ONNXType : int { ONNX_TYPE_UNKNOWN = 0, ONNX_TYPE_TENSOR = 1 };
enum ONNXTensorElementDataType : int {};  // The numbers of ONNX's TensorProto.DataType.
enum OrtOpAttrType : int {
  ORT_OP_ATTR_UNDEFINED = 0,
  ORT_OP_ATTR_INT = 1,
  ORT_OP_ATTR_INTS = 2,
  ORT_OP_ATTR_FLOAT = 3,
  ORT_OP_ATTR_FLOATS = 4,
  ORT_OP_ATTR_STRING = 5,
  ORT_OP_ATTR_STRINGS = 6,
  ORT_OP_ATTR_GRAPH = 7,
  ORT_OP_ATTR_TENSOR = 8,
};
// NOLINTEND(performance-enum-size)

struct OrtApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

struct OrtNodeFusionOptions {
  uint32_t ort_version_supported = kApiVersion;
  bool drop_constant_initializers = false;
};

// The three that a provider fills in. `optional` stands for functions that may be null.

struct OrtNodeComputeInfo {
  uint32_t ort_version_supported = kApiVersion;
  OrtStatus* (*CreateState)(OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) = nullptr;
  OrtStatus* (*Compute)(OrtNodeComputeInfo*, void* state, OrtKernelContext*) = nullptr;
  void (*ReleaseState)(OrtNodeComputeInfo*, void* state) = nullptr;
};

struct OrtEp {
  uint32_t ort_version_supported = kApiVersion;
  const char* (*GetName)(const OrtEp*) = nullptr;
  OrtStatus* (*GetCapability)(OrtEp*, const OrtGraph*, OrtEpGraphSupportInfo*) = nullptr;
  OrtStatus* (*Compile)(OrtEp*, const OrtGraph**, const OrtNode** fused_nodes, size_t count,
                        OrtNodeComputeInfo**, OrtNode** context_nodes) = nullptr;
  void (*ReleaseNodeComputeInfos)(OrtEp*, OrtNodeComputeInfo**, size_t count) = nullptr;
  void* optional[32] = {};  // With room for those of later releases, should one fail to ask.
};

struct OrtEpFactory {
  uint32_t ort_version_supported = kApiVersion;
  const char* (*GetName)(const OrtEpFactory*) = nullptr;
  const char* (*GetVendor)(const OrtEpFactory*) = nullptr;
  OrtStatus* (*GetSupportedDevices)(OrtEpFactory*, const OrtHardwareDevice* const*, size_t count,
                                    OrtEpDevice**, size_t room, size_t* found) = nullptr;
  OrtStatus* (*CreateEp)(OrtEpFactory*, const OrtHardwareDevice* const*,
                         const OrtKeyValuePairs* const*, size_t count, const OrtSessionOptions*,
                         const OrtLogger*, OrtEp**) = nullptr;
  void (*ReleaseEp)(OrtEpFactory*, OrtEp*) = nullptr;
  uint32_t (*GetVendorId)(const OrtEpFactory*) = nullptr;
  const char* (*GetVersion)(const OrtEpFactory*) = nullptr;
  void* ValidateCompiledModelCompatibilityInfo = nullptr;
  OrtStatus* (*CreateAllocator)(OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator**) = nullptr;
  void (*ReleaseAllocator)(OrtEpFactory*, OrtAllocator*) = nullptr;
  OrtStatus* (*CreateDataTransfer)(OrtEpFactory*, OrtDataTransferImpl**) = nullptr;
  bool (*IsStreamAware)(const OrtEpFactory*) = nullptr;
  void* optional[32] = {};
};

}  // namespace zentf::ort
