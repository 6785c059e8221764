// Reads and writes TensorFlow's GraphDef. What is read refers into the serialised graph, so
// constants are never copied, and fields that we do not know pass through as they are.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/dtype.h"
#include "engine/schema/layout.h"
#include "tensorflow_plugin/graphdef/wire.h"

namespace zentf::graphdef {

inline constexpr auto kNoDType = static_cast<DType>(0);
inline constexpr auto kResourceDType = static_cast<DType>(20);

// None if the rank is unknown. An unknown size is negative.
using DeclaredShape = std::optional<std::vector<int64_t>>;

struct Declaration {
  DType dtype = kNoDType;
  DeclaredShape shape;
};

// Reads the start that TensorProto and OpInfo.TensorProperties have in common.
Declaration ReadDeclaration(std::string_view message);

// The elements of a TensorProto, if it is plain and has at most `limit` of them.
std::optional<schema::Constant> ReadConstant(std::string_view tensor, int64_t limit);

// The string in a TensorProto, if it is a scalar one.
std::optional<std::string_view> ReadText(std::string_view tensor);

struct NodeDef {
  std::string_view message, name, op, device;
  std::vector<std::string_view> input_names;
  std::vector<std::pair<std::string_view, std::string_view>> attributes;

  // Each gives `absent`, or else an empty value, if the node has no such attribute.
  int64_t Int(std::string_view attribute, int64_t absent = 0) const;
  bool Bool(std::string_view attribute, bool absent = false) const;
  float Float(std::string_view attribute, float absent) const;
  DType Type(std::string_view attribute, DType absent = kNoDType) const;
  std::string_view String(std::string_view attribute, std::string_view absent = "") const;
  std::string_view Tensor(std::string_view attribute) const;
  std::string_view FunctionName(std::string_view attribute) const;
  DeclaredShape Shape(std::string_view attribute) const;  // Or the first of a list.
  std::vector<int64_t> Ints(std::string_view attribute) const;
  std::vector<float> Floats(std::string_view attribute) const;
  std::vector<std::string_view> Strings(std::string_view attribute) const;

 private:
  std::string_view Value(std::string_view attribute) const;
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::vector<std::string_view> other_fields;
};

// Throws InvalidArgument if the message is malformed.
GraphDef ReadGraphDef(std::string_view message);

class NodeWriter {
 public:
  NodeWriter(std::string_view name, std::string_view op, std::string_view device);
  // Starts from everything that `node` has but its name and inputs.
  NodeWriter(std::string_view name, const NodeDef& node);

  // Control inputs may come at any place, and more than once.
  NodeWriter& Inputs(std::span<const std::string> inputs);
  NodeWriter& Int(std::string_view attribute, int64_t value);
  NodeWriter& Ints(std::string_view attribute, std::span<const int64_t> values);
  NodeWriter& Bool(std::string_view attribute, bool value);
  NodeWriter& String(std::string_view attribute, std::string_view value);
  NodeWriter& Type(std::string_view attribute, DType value);
  NodeWriter& Types(std::string_view attribute, std::span<const DType> values);

  const std::string& message() const { return writer_.str(); }

 private:
  NodeWriter& Attribute(std::string_view attribute, const wire::Writer& value);

  wire::Writer writer_;
};

inline void AppendNode(wire::Writer& graph, std::string_view node) { graph.Bytes(1, node); }

}  // namespace zentf::graphdef
