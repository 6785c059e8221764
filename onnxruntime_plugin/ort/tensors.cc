#include "onnxruntime_plugin/ort/tensors.h"

#include <memory>

#include "engine/base/text.h"
#include "onnxruntime_plugin/ort/api.h"

namespace zentf::ort {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype = {};
};

// In the order of their numbers.
constexpr ElementType kElementTypes[] = {{"no tensor"},
                                         {"float32", DType::kFloat},
                                         {"uint8", DType::kUInt8},
                                         {"int8", DType::kInt8},
                                         {"uint16"},
                                         {"int16"},
                                         {"int32", DType::kInt32},
                                         {"int64", DType::kInt64},
                                         {"string"},
                                         {"bool", DType::kBool},
                                         {"float16", DType::kHalf},
                                         {"float64"},
                                         {"uint32"},
                                         {"uint64"},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", DType::kBFloat16}};

bool IsListed(int64_t element_type) {
  return element_type >= 0 && element_type < std::ssize(kElementTypes);
}

}  // namespace

std::optional<DType> DTypeOf(int64_t element_type) {
  return IsListed(element_type) ? kElementTypes[element_type].dtype : std::nullopt;
}

std::string ElementTypeName(int64_t element_type) {
  return IsListed(element_type) ? std::string(kElementTypes[element_type].name)
                                : StrCat("type ", element_type);
}

Dims SizesIn(const OrtTensorTypeAndShapeInfo* info) {
  Dims sizes;
  sizes.resize(Ask(GetDimensionsCount, info));
  Check(GetDimensions(info, sizes.data(), sizes.size()));
  return sizes;
}

TensorView ViewOf(const OrtValue* value) {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> info(
      Ask(GetTensorTypeAndShape, value), ReleaseTensorTypeAndShapeInfo);
  return {Ask(GetTensorElementType, info.get()), SizesIn(info.get()), Ask(GetTensorData, value)};
}

}  // namespace zentf::ort
