#include "onnxruntime_plugin/graph/read.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "engine/base/error.h"
#include "onnxruntime_plugin/ort/api.h"

namespace zentf::onnx {
namespace {

using namespace ort;

// Enough for shapes, axes and pads.
constexpr int64_t kMostElementsOfSmallConstant = 64;

schema::Constant CopyOf(const TensorView& view) {
  return {DTypeOf(view.element_type).value(),
          {view.shape.begin(), view.shape.end()},
          std::string(view.bytes())};
}

void ReadType(const OrtValueInfo* info, Tensor& tensor) {
  const OrtTypeInfo* type = nullptr;
  if (OrtStatus* untyped = GetValueInfoTypeInfo(info, &type)) return ReleaseStatus(untyped);
  if (type == nullptr || Ask(GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return;
  const OrtTensorTypeAndShapeInfo* described = Ask(CastTypeInfoToTensorInfo, type);
  tensor.element_type = Ask(GetTensorElementType, described);
  tensor.dtype = DTypeOf(tensor.element_type);
  // Release 1.23 shows an unknown rank as 0. That costs at most some nodes, since a region is
  // compiled for the ranks that it is really given.
  if (TensorTypeAndShape_HasShape != nullptr && !TensorTypeAndShape_HasShape(described)) return;
  tensor.shape = SizesIn(described);
  for (const char* name : Ask(GetDimensionsCount, GetSymbolicDimensions, described))
    tensor.size_names.emplace_back(name != nullptr ? name : "");
}

// It gives the number of bytes that it needs, with an error if it has no room for them.
std::string BytesOf(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t size = 0;
  if (OrtStatus* no_room = ReadOpAttr(attribute, type, nullptr, 0, &size)) ReleaseStatus(no_room);
  std::string bytes(size, '\0');
  if (size > 0) Check(ReadOpAttr(attribute, type, bytes.data(), size, &size));
  return bytes;
}

template <typename Number>
std::vector<Number> NumbersOf(const OrtOpAttr* attribute, OrtOpAttrType type) {
  const std::string bytes = BytesOf(attribute, type);
  std::vector<Number> numbers(bytes.size() / sizeof(Number));
  std::ranges::copy(bytes, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

// Each ends in a zero.
std::vector<std::string> StringsOf(const OrtOpAttr* attribute) {
  const std::string all = BytesOf(attribute, ORT_OP_ATTR_STRINGS);
  std::vector<std::string> strings;
  for (size_t at = 0; at < all.size(); at += strings.back().size() + 1)
    strings.emplace_back(all.c_str() + at);
  return strings;
}

Attribute TensorIn(const OrtOpAttr* attribute) {
  const std::unique_ptr<OrtValue, void (*)(OrtValue*)> value(
      Ask(OpAttr_GetTensorAttributeAsOrtValue, attribute), ReleaseValue);
  const TensorView view = ViewOf(value.get());
  return DTypeOf(view.element_type) ? CopyOf(view) : Attribute();
}

// Graphs are read apart.
Attribute ReadAttribute(const OrtOpAttr* attribute) {
  OrtOpAttrType type = {};
  if (OrtStatus* unknown = OpAttr_GetType(attribute, &type)) {
    ReleaseStatus(unknown);
    return {};
  }
  switch (type) {
    case ORT_OP_ATTR_INT:
      return NumbersOf<int64_t>(attribute, type).at(0);
    case ORT_OP_ATTR_INTS:
      return NumbersOf<int64_t>(attribute, type);
    case ORT_OP_ATTR_FLOAT:
      return NumbersOf<float>(attribute, type).at(0);
    case ORT_OP_ATTR_FLOATS:
      return NumbersOf<float>(attribute, type);
    case ORT_OP_ATTR_STRING:
      return BytesOf(attribute, type);
    case ORT_OP_ATTR_STRINGS:
      return StringsOf(attribute);
    case ORT_OP_ATTR_TENSOR:
      return TensorIn(attribute);
    default:
      return {};
  }
}

// Reads one graph. A name that a subgraph does not define is one of the graphs around it.
class Reader {
 public:
  explicit Reader(Model& model, Reader* outer = nullptr) : model_(model), outer_(outer) {}

  void Read(const OrtGraph* from, Graph& graph) {
    for (const OrtValueInfo* input : Ask(Graph_GetNumInputs, Graph_GetInputs, from)) {
      Tensor& tensor = Define(input);
      if (tensor.source == Tensor::Source::kComputed) tensor.source = Tensor::Source::kInput;
      graph.inputs.push_back(&tensor);
    }
    for (const OrtValueInfo* each : Ask(Graph_GetNumInitializers, Graph_GetInitializers, from))
      Define(each);
    for (const OrtNode* node : Ask(Graph_GetNumNodes, Graph_GetNodes, from))
      graph.nodes.push_back(ReadNode(node));
    graph.outputs = UseAll(Ask(Graph_GetNumOutputs, Graph_GetOutputs, from));
  }

  std::vector<const Tensor*> UseAll(const std::vector<const OrtValueInfo*>& infos) {
    std::vector<const Tensor*> tensors;
    for (const OrtValueInfo* info : infos) {
      Tensor* tensor = info != nullptr ? &Find(info) : nullptr;
      if (tensor != nullptr) tensor->is_read = true;
      tensors.push_back(tensor);
    }
    return tensors;
  }

 private:
  Tensor& Define(const OrtValueInfo* info) {
    const char* name = Ask(GetValueInfoName, info);
    Tensor*& known = by_name_[name];
    if (known != nullptr) return *known;
    Tensor& tensor = *(known = &model_.tensors.emplace_back());
    tensor.name = name;
    tensor.handle = info;
    ReadType(info, tensor);
    if (Ask(ValueInfo_IsConstantInitializer, info)) {
      tensor.source = Tensor::Source::kConstant;
      if (tensor.dtype && tensor.shape && Product(*tensor.shape) <= kMostElementsOfSmallConstant) {
        const TensorView view = InitialValueOf(tensor);
        tensor.shape = view.shape;
        if (Product(view.shape) <= kMostElementsOfSmallConstant) tensor.elements = CopyOf(view);
      }
    } else if (Ask(ValueInfo_IsOptionalGraphInput, info)) {
      tensor.source = Tensor::Source::kOverridable;
    }
    return tensor;
  }

  // The outermost of the graphs that we are shown may be a subgraph itself.
  Tensor& Find(const OrtValueInfo* info) {
    const auto known = by_name_.find(Ask(GetValueInfoName, info));
    if (known != by_name_.end()) return *known->second;
    return outer_ != nullptr ? outer_->Find(info) : Define(info);
  }

  Node ReadNode(const OrtNode* from) {
    Node node;
    node.handle = from;
    const std::string domain = Ask(Node_GetDomain, from);
    node.op = (domain.empty() ? "" : domain + ".") + Ask(Node_GetOperatorType, from);
    node.version = Ask(Node_GetSinceVersion, from);
    const char* provider = Ask(Node_GetEpName, from);
    node.is_assigned = provider != nullptr && *provider != '\0';
    node.inputs = UseAll(Ask(Node_GetNumInputs, Node_GetInputs, from));
    node.captures = UseAll(Ask(Node_GetNumImplicitInputs, Node_GetImplicitInputs, from));
    for (const OrtOpAttr* each : Ask(Node_GetNumAttributes, Node_GetAttributes, from))
      node.attributes[Ask(OpAttr_GetName, each)] = ReadAttribute(each);
    ReadSubgraphs(from, node);
    node.name = Ask(Node_GetName, from);
    for (const OrtValueInfo* output : Ask(Node_GetNumOutputs, Node_GetOutputs, from)) {
      node.outputs.push_back(output != nullptr ? &Define(output) : nullptr);
      if (node.name.empty() && output != nullptr) node.name = node.outputs.back()->name;
    }
    return node;
  }

  void ReadSubgraphs(const OrtNode* from, Node& node) {
    std::vector<const OrtGraph*> graphs(Ask(Node_GetNumSubgraphs, from));
    if (graphs.empty()) return;
    std::vector<const char*> names(graphs.size());
    Check(Node_GetSubgraphs(from, graphs.data(), graphs.size(), names.data()));
    for (size_t i = 0; i < graphs.size(); ++i) {
      auto subgraph = std::make_unique<Graph>();
      Reader(model_, this).Read(graphs[i], *subgraph);
      node.attributes[names[i]] = std::move(subgraph);
    }
  }

  Model& model_;
  Reader* const outer_;
  std::unordered_map<std::string, Tensor*> by_name_;
};

}  // namespace

std::unique_ptr<Model> Read(const OrtGraph* graph) {
  auto model = std::make_unique<Model>();
  Reader(*model).Read(graph, model->graph);
  return model;
}

std::unique_ptr<Model> ReadFused(const OrtGraph* graph, const OrtNode* fused) {
  auto model = std::make_unique<Model>();
  Reader reader(*model);
  reader.Read(graph, model->graph);
  model->graph.inputs = reader.UseAll(Ask(Node_GetNumInputs, Node_GetInputs, fused));
  model->graph.outputs = reader.UseAll(Ask(Node_GetNumOutputs, Node_GetOutputs, fused));
  return model;
}

TensorView InitialValueOf(const Tensor& tensor) {
  const OrtValue* value = Ask(ValueInfo_GetInitializerValue, tensor.handle);
  Require(value != nullptr, "The initialiser '", tensor.name, "' has no value");
  return ViewOf(value);
}

}  // namespace zentf::onnx
