#include "engine/ir/print.h"

#include "engine/base/text.h"
#include "engine/schema/print.h"

namespace zentf::ir {
namespace {

std::string DimText(const Dim& dim) {
  if (!dim.known) return "?";
  std::string text = dim.factor == 0 || dim.factor == 1 ? "" : StrCat(dim.factor);
  for (const int32_t symbol : dim.symbols) text += symbol != 0 ? StrCat("s", symbol) : "";
  if (text.empty()) return StrCat(dim.offset);
  return dim.offset == 0 ? text : StrCat(text, dim.offset > 0 ? "+" : "", dim.offset);
}

std::string ValuesText(const Values& values) {
  std::string text;
  for (const Value value : values) {
    text += StrCat(text.empty() ? "%" : ", %", value.node->id);
    if (value.node->outputs.size() > 1) text += StrCat(".", value.port);
  }
  return text;
}

}  // namespace

std::string ToText(const Type& type) {
  std::string sizes;
  for (int axis = 0; axis < type.rank(); ++axis)
    sizes += StrCat(axis > 0 ? "," : "", DimText(type.dim(axis)));
  return StrCat(NameOf(type.dtype), "[", type.shape ? sizes : "...", "]");
}

std::string ToText(Function& function) {
  std::string text;
  for (const Node* node :
       function.PostOrder(function.results(), [](const Node&) { return false; })) {
    const std::string indent(2 * static_cast<size_t>(node->scope->depth), ' ');
    text += StrCat(indent, "%", node->id, " = ");
    if (node->operation) {
      text += StrCat(schema::ToText(*node->operation, indent), "(", ValuesText(node->inputs), ")");
    } else {
      text += node->scope->depth > 0 ? "state" : node->origin == Origin::kData ? "input" : "weight";
    }
    for (const Type& type : node->outputs) text += StrCat(" : ", ToText(type));
    text += StrCat(node->name.empty() ? "" : "  # ", node->name, "\n");
  }
  return StrCat(text, "return ", ValuesText(function.results()), "\n");
}

}  // namespace zentf::ir
