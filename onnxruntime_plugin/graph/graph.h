// Our copy of an ONNX graph. ONNX Runtime's own lasts only for the call that shows it, and a region
// is lowered later, when the shapes of its inputs are known.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/base/dims.h"
#include "engine/schema/layout.h"
#include "onnxruntime_plugin/ort/types.h"

namespace zentf::onnx {

// What flows along an edge, as the file declares it. ONNX Runtime enforces only the fixed sizes of
// a model's own inputs.
struct Tensor {
  enum class Source : uint8_t {
    kComputed,
    kInput,        // Of the graph that it belongs to.
    kConstant,     // An initialiser.
    kOverridable,  // One that a call may replace by a feed.
  };

  std::string name;
  int element_type = 0;  // ONNX's number for it, or 0 if it is no tensor.
  std::optional<DType> dtype;
  std::optional<Dims> shape;            // With -1 for a size that is open.
  std::vector<std::string> size_names;  // For each axis. They may be empty.
  Source source = Source::kComputed;
  std::optional<schema::Constant> elements;   // Of a small constant.
  bool is_read = false;                       // By a node, or as the output of a graph.
  const ort::OrtValueInfo* handle = nullptr;  // Valid while ONNX Runtime's graph is.
};

struct Graph;

// std::monostate stands for a kind that we cannot read.
using Attribute = std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, schema::Constant,
                               std::unique_ptr<Graph>>;

struct Node {
  std::string name;  // That of its first output, if the file gives none.
  std::string op;    // After its domain, unless that is ONNX's own: "com.microsoft.Gelu".
  int version = 0;   // The opset in which the op last changed.
  std::vector<const Tensor*> inputs;    // Null for an optional one that is left out.
  std::vector<const Tensor*> outputs;   // Likewise.
  std::vector<const Tensor*> captures;  // What its subgraphs read from outside.
  std::map<std::string, Attribute, std::less<>> attributes;
  bool is_assigned = false;  // To some provider already.
  const ort::OrtNode* handle = nullptr;

  // Its inputs and captures, without nulls.
  std::vector<const Tensor*> Reads() const;
};

struct Graph {
  std::vector<const Tensor*> inputs;
  std::vector<const Tensor*> outputs;
  std::vector<Node> nodes;  // Each after those that it reads.
};

// A graph, with the tensors of all its subgraphs too.
struct Model {
  Graph graph;
  std::deque<Tensor> tensors;
};

}  // namespace zentf::onnx
