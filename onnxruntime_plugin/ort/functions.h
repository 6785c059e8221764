// The functions of ONNX Runtime's C API that we call. It hands them out as tables that only ever
// grow, so each has a fixed place. As X(place, result, name, parameters).
//
// tests/onnx/ort_headers_test.cc holds these lists to the real headers.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ZENTF_ORT_LIST(X, place, Owner, Element, Count, Items) \
  X(place, OrtStatus*, Count, (const Owner*, size_t*))         \
  X(place + 1, OrtStatus*, Items, (const Owner*, const Element**, size_t))
// NOLINTEND(bugprone-macro-parentheses)

// Of OrtApi, in release 1.23.
#define ZENTF_ORT_FUNCTIONS(X)                                                                     \
  X(0, OrtStatus*, CreateStatus, (OrtErrorCode, const char*))                                      \
  X(2, const char*, GetErrorMessage, (const OrtStatus*))                                           \
  X(51, OrtStatus*, GetTensorMutableData, (OrtValue*, void**))                                     \
  X(55, OrtStatus*, CastTypeInfoToTensorInfo,                                                      \
    (const OrtTypeInfo*, const OrtTensorTypeAndShapeInfo**))                                       \
  X(56, OrtStatus*, GetOnnxTypeFromTypeInfo, (const OrtTypeInfo*, ONNXType*))                      \
  X(60, OrtStatus*, GetTensorElementType,                                                          \
    (const OrtTensorTypeAndShapeInfo*, ONNXTensorElementDataType*))                                \
  X(61, OrtStatus*, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo*, size_t*))               \
  X(62, OrtStatus*, GetDimensions, (const OrtTensorTypeAndShapeInfo*, int64_t*, size_t))           \
  X(63, OrtStatus*, GetSymbolicDimensions,                                                         \
    (const OrtTensorTypeAndShapeInfo*, const char**, size_t))                                      \
  X(65, OrtStatus*, GetTensorTypeAndShape, (const OrtValue*, OrtTensorTypeAndShapeInfo**))         \
  X(76, OrtStatus*, AllocatorFree, (OrtAllocator*, void*))                                         \
  X(78, OrtStatus*, GetAllocatorWithDefaultOptions, (OrtAllocator**))                              \
  X(90, OrtStatus*, KernelContext_GetInput, (const OrtKernelContext*, size_t, const OrtValue**))   \
  X(91, OrtStatus*, KernelContext_GetOutput,                                                       \
    (OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**))                               \
  X(93, void, ReleaseStatus, (OrtStatus*))                                                         \
  X(96, void, ReleaseValue, (OrtValue*))                                                           \
  X(99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo*))                         \
  X(113, OrtStatus*, ModelMetadataGetGraphName, (const OrtModelMetadata*, OrtAllocator*, char**))  \
  X(118, void, ReleaseModelMetadata, (OrtModelMetadata*))                                          \
  X(272, OrtStatus*, ReadOpAttr, (const OrtOpAttr*, OrtOpAttrType, void*, size_t, size_t*))        \
  X(274, OrtStatus*, KernelContext_ParallelFor,                                                    \
    (const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*))                     \
  X(289, OrtStatus*, GetValueInfoName, (const OrtValueInfo*, const char**))                        \
  X(290, OrtStatus*, GetValueInfoTypeInfo, (const OrtValueInfo*, const OrtTypeInfo**))             \
  X(298, void, GetKeyValuePairs,                                                                   \
    (const OrtKeyValuePairs*, const char* const**, const char* const**, size_t*))                  \
  X(300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs*))                                          \
  X(307, OrtHardwareDeviceType, HardwareDevice_Type, (const OrtHardwareDevice*))                   \
  X(317, const OrtEpApi*, GetEpApi, ())                                                            \
  X(326, OrtStatus*, ValueInfo_GetInitializerValue, (const OrtValueInfo*, const OrtValue**))       \
  X(329, OrtStatus*, ValueInfo_IsOptionalGraphInput, (const OrtValueInfo*, bool*))                 \
  X(331, OrtStatus*, ValueInfo_IsConstantInitializer, (const OrtValueInfo*, bool*))                \
  X(333, OrtStatus*, Graph_GetName, (const OrtGraph*, const char**))                               \
  ZENTF_ORT_LIST(X, 338, OrtGraph, OrtValueInfo, Graph_GetNumInputs, Graph_GetInputs)              \
  ZENTF_ORT_LIST(X, 340, OrtGraph, OrtValueInfo, Graph_GetNumOutputs, Graph_GetOutputs)            \
  ZENTF_ORT_LIST(X, 342, OrtGraph, OrtValueInfo, Graph_GetNumInitializers, Graph_GetInitializers)  \
  ZENTF_ORT_LIST(X, 344, OrtGraph, OrtNode, Graph_GetNumNodes, Graph_GetNodes)                     \
  X(346, OrtStatus*, Graph_GetParentNode, (const OrtGraph*, const OrtNode**))                      \
  X(349, OrtStatus*, Node_GetName, (const OrtNode*, const char**))                                 \
  X(350, OrtStatus*, Node_GetOperatorType, (const OrtNode*, const char**))                         \
  X(351, OrtStatus*, Node_GetDomain, (const OrtNode*, const char**))                               \
  X(352, OrtStatus*, Node_GetSinceVersion, (const OrtNode*, int*))                                 \
  ZENTF_ORT_LIST(X, 353, OrtNode, OrtValueInfo, Node_GetNumInputs, Node_GetInputs)                 \
  ZENTF_ORT_LIST(X, 355, OrtNode, OrtValueInfo, Node_GetNumOutputs, Node_GetOutputs)               \
  ZENTF_ORT_LIST(X, 357, OrtNode, OrtValueInfo, Node_GetNumImplicitInputs, Node_GetImplicitInputs) \
  ZENTF_ORT_LIST(X, 359, OrtNode, OrtOpAttr, Node_GetNumAttributes, Node_GetAttributes)            \
  X(362, OrtStatus*, OpAttr_GetTensorAttributeAsOrtValue, (const OrtOpAttr*, OrtValue**))          \
  X(363, OrtStatus*, OpAttr_GetType, (const OrtOpAttr*, OrtOpAttrType*))                           \
  X(364, OrtStatus*, OpAttr_GetName, (const OrtOpAttr*, const char**))                             \
  X(365, OrtStatus*, Node_GetNumSubgraphs, (const OrtNode*, size_t*))                              \
  X(366, OrtStatus*, Node_GetSubgraphs, (const OrtNode*, const OrtGraph**, size_t, const char**))  \
  X(368, OrtStatus*, Node_GetEpName, (const OrtNode*, const char**))                               \
  X(378, OrtStatus*, GetTensorData, (const OrtValue*, const void**))                               \
  X(379, OrtStatus*, GetSessionOptionsConfigEntries,                                               \
    (const OrtSessionOptions*, OrtKeyValuePairs**))                                                \
  X(387, OrtStatus*, Graph_GetModelMetadata, (const OrtGraph*, OrtModelMetadata**))

// Of OrtApi, from release 1.24 on. They stay null in 1.23.
#define ZENTF_ORT_LATER_FUNCTIONS(X) \
  X(390, bool, TensorTypeAndShape_HasShape, (const OrtTensorTypeAndShapeInfo*))

// Of OrtEpApi.
#define ZENTF_ORT_PROVIDER_FUNCTIONS(X)                                                         \
  X(0, OrtStatus*, CreateEpDevice,                                                              \
    (OrtEpFactory*, const OrtHardwareDevice*, const OrtKeyValuePairs*, const OrtKeyValuePairs*, \
     OrtEpDevice**))                                                                            \
  X(2, OrtStatus*, EpGraphSupportInfo_AddNodesToFuse,                                           \
    (OrtEpGraphSupportInfo*, const OrtNode* const*, size_t, const OrtNodeFusionOptions*))
