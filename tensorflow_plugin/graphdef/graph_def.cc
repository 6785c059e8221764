#include "tensorflow_plugin/graphdef/graph_def.h"

#include <bit>
#include <unordered_set>

namespace zentf::graphdef {
namespace {

// Field numbers, from TensorFlow's .proto files.
enum GraphField : uint8_t { kNode = 1 };
enum NodeField : uint8_t { kName = 1, kOp = 2, kInput = 3, kDevice = 4, kAttribute = 5 };
enum MapField : uint8_t { kKey = 1, kValue = 2 };
enum AttributeField : uint8_t { kList = 1, kString, kInt, kFloat, kBool, kType, kShape, kTensor };
enum ShapeField : uint8_t { kDimSize = 1, kDim = 2, kUnknownRank = 3 };
enum TensorField : uint8_t {
  kTensorType = 1,
  kTensorShape = 2,
  kContent = 4,
  kFloats = 5,
  kInt32s = 7,
  kStrings = 8,
  kInt64s = 10,
  kBools = 11,
  kHalves = 13,
};

template <typename Visit>
void ForEachField(std::string_view message, uint32_t number, const Visit& visit) {
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) {
    if (field.number == number) visit(field);
  }
}

// The last occurrence, which is the one that counts. Its number is 0 if there is none.
wire::Field Find(std::string_view message, uint32_t number) {
  wire::Field found;
  ForEachField(message, number, [&](const wire::Field& field) { found = field; });
  return found;
}

DeclaredShape ReadShape(std::string_view message) {
  if (Find(message, kUnknownRank).integer != 0) return std::nullopt;
  std::vector<int64_t> sizes;
  ForEachField(message, kDim, [&](const wire::Field& dim) {
    sizes.push_back(static_cast<int64_t>(Find(dim.bytes, kDimSize).integer));
  });
  return sizes;
}

TensorField ElementField(DType dtype) {
  switch (dtype) {
    case DType::kFloat:
      return kFloats;
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kInt32:
      return kInt32s;
    case DType::kInt64:
      return kInt64s;
    case DType::kBool:
      return kBools;
    default:
      return kHalves;
  }
}

NodeDef ReadNodeDef(std::string_view message) {
  NodeDef node;
  node.message = message;
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) {
    if (field.number == kName) node.name = field.bytes;
    if (field.number == kOp) node.op = field.bytes;
    if (field.number == kDevice) node.device = field.bytes;
    if (field.number == kInput) node.input_names.push_back(field.bytes);
    if (field.number == kAttribute) {
      node.attributes.emplace_back(Find(field.bytes, kKey).bytes, Find(field.bytes, kValue).bytes);
    }
  }
  return node;
}

}  // namespace

Declaration ReadDeclaration(std::string_view message) {
  return {static_cast<DType>(Find(message, kTensorType).integer),
          ReadShape(Find(message, kTensorShape).bytes)};
}

std::optional<schema::Constant> ReadConstant(std::string_view tensor, int64_t limit) {
  const auto [dtype, shape] = ReadDeclaration(tensor);
  if (!IsPlain(dtype) || dtype == DType::kComplex || !shape) return std::nullopt;
  int64_t count = 1;
  for (const int64_t size : *shape) {
    if (size < 0 || size > limit || count * size > limit) return std::nullopt;
    count *= size;
  }
  const size_t width = SizeOf(dtype);
  const size_t total = count * width;
  const std::string_view content = Find(tensor, kContent).bytes;
  if (!content.empty() && content.size() != total) return std::nullopt;

  std::string bytes(content);
  const wire::Type type = dtype == DType::kFloat ? wire::Type::kFixed32 : wire::Type::kVarint;
  ForEachField(tensor, ElementField(dtype), [&](const wire::Field& field) {
    wire::ForEachNumber(field, type, [&](uint64_t number) {
      if (bytes.size() < total) bytes.append(reinterpret_cast<const char*>(&number), width);
    });
  });
  // A repeated tail is left out of the message.
  const std::string last =
      bytes.empty() ? std::string(width, '\0') : bytes.substr(bytes.size() - width);
  while (bytes.size() < total) bytes += last;
  return schema::Constant{dtype, *shape, bytes};
}

std::optional<std::string_view> ReadText(std::string_view tensor) {
  constexpr auto kStringDType = static_cast<DType>(7);
  const auto [dtype, shape] = ReadDeclaration(tensor);
  if (dtype != kStringDType || !shape || !shape->empty()) return std::nullopt;
  return Find(tensor, kStrings).bytes;
}

std::string_view NodeDef::Value(std::string_view attribute) const {
  for (const auto& [key, value] : attributes) {
    if (key == attribute) return value;
  }
  return {};
}

int64_t NodeDef::Int(std::string_view attribute, int64_t absent) const {
  const wire::Field field = Find(Value(attribute), kInt);
  return field.number != 0 ? static_cast<int64_t>(field.integer) : absent;
}

bool NodeDef::Bool(std::string_view attribute, bool absent) const {
  const wire::Field field = Find(Value(attribute), kBool);
  return field.number != 0 ? field.integer != 0 : absent;
}

float NodeDef::Float(std::string_view attribute, float absent) const {
  const wire::Field field = Find(Value(attribute), kFloat);
  return field.number != 0 ? std::bit_cast<float>(static_cast<uint32_t>(field.integer)) : absent;
}

DType NodeDef::Type(std::string_view attribute, DType absent) const {
  const wire::Field field = Find(Value(attribute), kType);
  return field.number != 0 ? static_cast<DType>(field.integer) : absent;
}

std::string_view NodeDef::String(std::string_view attribute, std::string_view absent) const {
  const wire::Field field = Find(Value(attribute), kString);
  return field.number != 0 ? field.bytes : absent;
}

std::string_view NodeDef::Tensor(std::string_view attribute) const {
  return Find(Value(attribute), kTensor).bytes;
}

std::string_view NodeDef::FunctionName(std::string_view attribute) const {
  constexpr uint32_t kFunction = 10;
  return Find(Find(Value(attribute), kFunction).bytes, kName).bytes;
}

DeclaredShape NodeDef::Shape(std::string_view attribute) const {
  const std::string_view value = Value(attribute);
  wire::Field first = Find(value, kShape);
  ForEachField(Find(value, kList).bytes, kShape, [&](const wire::Field& field) {
    if (first.number == 0) first = field;
  });
  return first.number != 0 ? ReadShape(first.bytes) : std::nullopt;
}

std::vector<int64_t> NodeDef::Ints(std::string_view attribute) const {
  std::vector<int64_t> values;
  ForEachField(Find(Value(attribute), kList).bytes, kInt, [&](const wire::Field& field) {
    wire::ForEachNumber(field, wire::Type::kVarint,
                        [&](uint64_t number) { values.push_back(static_cast<int64_t>(number)); });
  });
  return values;
}

std::vector<float> NodeDef::Floats(std::string_view attribute) const {
  std::vector<float> values;
  ForEachField(Find(Value(attribute), kList).bytes, kFloat, [&](const wire::Field& field) {
    wire::ForEachNumber(field, wire::Type::kFixed32, [&](uint64_t bits) {
      values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    });
  });
  return values;
}

std::vector<std::string_view> NodeDef::Strings(std::string_view attribute) const {
  std::vector<std::string_view> values;
  ForEachField(Find(Value(attribute), kList).bytes, kString,
               [&](const wire::Field& field) { values.push_back(field.bytes); });
  return values;
}

GraphDef ReadGraphDef(std::string_view message) {
  GraphDef graph;
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) {
    if (field.number == kNode) {
      graph.nodes.push_back(ReadNodeDef(field.bytes));
    } else {
      graph.other_fields.push_back(field.whole);
    }
  }
  return graph;
}

NodeWriter::NodeWriter(std::string_view name, std::string_view op, std::string_view device) {
  writer_.Bytes(kName, name).Bytes(kOp, op).Bytes(kDevice, device);
}

NodeWriter::NodeWriter(std::string_view name, const NodeDef& node) {
  writer_.Bytes(kName, name);
  wire::Reader reader(node.message);
  for (wire::Field field; reader.Next(field);) {
    if (field.number != kName && field.number != kInput) writer_.Raw(field.whole);
  }
}

NodeWriter& NodeWriter::Inputs(std::span<const std::string> inputs) {
  for (const std::string& input : inputs) {
    if (!input.starts_with('^')) writer_.Bytes(kInput, input);
  }
  std::unordered_set<std::string_view> written;
  for (const std::string& input : inputs) {
    if (input.starts_with('^') && written.insert(input).second) writer_.Bytes(kInput, input);
  }
  return *this;
}

NodeWriter& NodeWriter::Int(std::string_view attribute, int64_t value) {
  return Attribute(attribute, wire::Writer().Integer(kInt, value));
}

NodeWriter& NodeWriter::Bool(std::string_view attribute, bool value) {
  return Attribute(attribute, wire::Writer().Integer(kBool, value ? 1 : 0));
}

NodeWriter& NodeWriter::String(std::string_view attribute, std::string_view value) {
  return Attribute(attribute, wire::Writer().Bytes(kString, value));
}

NodeWriter& NodeWriter::Type(std::string_view attribute, DType value) {
  return Attribute(attribute, wire::Writer().Integer(kType, static_cast<uint64_t>(value)));
}

NodeWriter& NodeWriter::Ints(std::string_view attribute, std::span<const int64_t> values) {
  wire::Writer list;
  for (const int64_t value : values) list.Integer(kInt, value);
  return Attribute(attribute, wire::Writer().Bytes(kList, list.str()));
}

NodeWriter& NodeWriter::Types(std::string_view attribute, std::span<const DType> values) {
  wire::Writer list;
  for (const DType value : values) list.Integer(kType, static_cast<uint64_t>(value));
  return Attribute(attribute, wire::Writer().Bytes(kList, list.str()));
}

NodeWriter& NodeWriter::Attribute(std::string_view attribute, const wire::Writer& value) {
  writer_.Bytes(kAttribute, wire::Writer().Bytes(kKey, attribute).Bytes(kValue, value.str()).str());
  return *this;
}

}  // namespace zentf::graphdef
