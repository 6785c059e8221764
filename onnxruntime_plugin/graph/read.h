#pragma once

#include <memory>

#include "onnxruntime_plugin/graph/graph.h"
#include "onnxruntime_plugin/ort/tensors.h"

namespace zentf::onnx {

std::unique_ptr<Model> Read(const ort::OrtGraph* graph);

// The same for a part that ONNX Runtime replaces by that node, whose inputs and outputs it gets.
std::unique_ptr<Model> ReadFused(const ort::OrtGraph* graph, const ort::OrtNode* fused);

// The elements of an initialiser, even if they lie in a file of their own. Its handle must be
// valid.
ort::TensorView InitialValueOf(const Tensor& tensor);

}  // namespace zentf::onnx
