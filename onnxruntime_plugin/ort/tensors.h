#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "onnxruntime_plugin/ort/types.h"

namespace zentf::ort {

// By its number in ONNX. None if the engine lacks that type.
std::optional<DType> DTypeOf(int64_t element_type);

// As NumPy spells it.
std::string ElementTypeName(int64_t element_type);

// A dense tensor in ONNX Runtime's memory.
struct TensorView {
  int element_type = 0;
  Dims shape;
  const void* data = nullptr;

  // Only if the engine has its type.
  std::string_view bytes() const {
    return {static_cast<const char*>(data), Product(shape) * SizeOf(DTypeOf(element_type).value())};
  }
};

TensorView ViewOf(const OrtValue* value);

// With -1 for a size that is open.
Dims SizesIn(const OrtTensorTypeAndShapeInfo* info);

}  // namespace zentf::ort
