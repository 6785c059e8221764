#include "tensorflow_plugin/lowering/refusals.h"

#include <map>
#include <string>

namespace zentf::lowering {
namespace {

// By their numbers in TensorFlow's DataType.
constexpr std::string_view kTypeNames[] = {
    "",         "float32",   "float64", "int32",       "uint8",        "int16",   "int8",
    "string",   "complex64", "int64",   "bool",        "qint8",        "quint8",  "qint32",
    "bfloat16", "qint16",    "quint16", "uint16",      "complex128",   "float16", "resource",
    "variant",  "uint32",    "uint64",  "float8_e5m2", "float8_e4m3fn"};

}  // namespace

Json DescribeRefusal(const graphdef::NodeDef& node, const Refusal& refusal) {
  std::map<std::string_view, std::string> by_attribute;
  for (const auto& [attribute, value] : node.attributes) {
    const auto number = static_cast<size_t>(node.Type(attribute));
    if (number == 0 || attribute.starts_with('_')) continue;
    by_attribute[attribute] =
        number < std::size(kTypeNames) ? std::string(kTypeNames[number]) : StrCat("type ", number);
  }
  Json::List types;
  std::string listed;
  for (const auto& [attribute, type] : by_attribute) {
    types.emplace_back(type);
    listed += StrCat(listed.empty() ? " (" : ", ", attribute, "=", type);
  }
  const bool blames_type = refusal.code == Code::kType || refusal.code == Code::kRounding;
  return Json::Object(
      {{"node", node.name},
       {"op", node.op},
       {"types", types},
       {"code", NameOf(refusal.code)},
       {"reason", blames_type && !listed.empty() ? refusal.text + listed + ")" : refusal.text}});
}

}  // namespace zentf::lowering
