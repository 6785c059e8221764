#include "engine/schema/print.h"

#include <cstdio>
#include <cstring>
#include <functional>
#include <type_traits>

#include "engine/base/json.h"
#include "engine/base/text.h"

namespace zentf::schema {
namespace {

template <typename Items, typename Text>
std::string Joined(const Items& items, std::string_view separator, const Text& text) {
  std::string all;
  for (const auto& item : items) all += StrCat(all.empty() ? "" : separator, text(item));
  return all;
}

std::string FloatText(float value) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.7g", value);
  return text;
}

std::string OperandText(const Operand& operand) {
  if (operand.kind == Operand::Kind::kConstant) return FloatText(operand.constant);
  return StrCat(operand.kind == Operand::Kind::kInput ? "x" : "r", operand.index);
}

std::string ValuesText(const std::vector<int32_t>& values) {
  return Joined(values, ", ", [](int32_t value) { return StrCat("%", value); });
}

template <typename T>
std::string Text(const T& value, const std::string& indent) {
  if constexpr (std::is_same_v<T, Program>) {
    return StrCat("(\n", ToText(value, indent + "  "), indent, ")");
  } else if constexpr (std::is_same_v<T, Instruction>) {
    const auto operands = std::span(value.operands).first(OperandCount(value.opcode));
    return StrCat(NameOf(value.opcode), "(", Joined(operands, ", ", OperandText), ")");
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Json(value).Text();
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(NameOf(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return FloatText(value);
  } else if constexpr (std::is_scalar_v<T>) {
    return std::to_string(value);
  } else if constexpr (HasFields<T>) {
    std::vector<std::string> defaults, shown;
    const T blank = {};
    ForEachField(
        blank, [&](auto /*name*/, const auto& field) { defaults.push_back(Text(field, indent)); });
    auto usual = defaults.begin();
    ForEachField(value, [&]<typename Field>(std::string_view name, const Field& field) {
      const std::string text = Text(field, indent);
      constexpr bool kIsKind = std::is_enum_v<Field> && !std::is_same_v<Field, WeightFormat> &&
                               !std::is_same_v<Field, RowValues>;
      if (text == *usual++ && !kIsKind) return;
      const bool is_set_flag = std::is_same_v<Field, bool> && text == "1";
      shown.push_back(kIsKind ? text : is_set_flag ? std::string(name) : StrCat(name, "=", text));
    });
    return StrCat("{", Joined(shown, " ", std::identity()), "}");
  } else {
    const auto text = [&](const auto& element) { return Text(element, indent); };
    return StrCat("[", Joined(value, std::is_same_v<T, Formula> ? "; " : ",", text), "]");
  }
}

template <typename Element>
std::vector<Element> ElementsOf(const Constant& constant) {
  std::vector<Element> elements(constant.bytes.size() / sizeof(Element));
  std::copy(constant.bytes.begin(), constant.bytes.end(), reinterpret_cast<char*>(elements.data()));
  return elements;
}

std::string Text(const Constant& constant, const std::string& indent) {
  const std::string elements =
      constant.dtype == DType::kFloat   ? Text(ElementsOf<float>(constant), indent)
      : constant.dtype == DType::kInt32 ? Text(ElementsOf<int32_t>(constant), indent)
      : constant.dtype == DType::kInt64 ? Text(ElementsOf<int64_t>(constant), indent)
                                        : Text(ElementsOf<uint8_t>(constant), indent);
  return StrCat("{", NameOf(constant.dtype), Text(constant.shape, indent), " ", elements, "}");
}

}  // namespace

std::string ToText(const Operation& operation, const std::string& indent) {
  const std::string fields =
      std::visit([&](const auto& each) { return Text(each, indent); }, operation);
  return StrCat(kOperationNames[operation.index()], fields == "{}" ? "" : fields);
}

std::string ToText(const Program& program, const std::string& indent) {
  std::string text;
  int32_t next = program.inputs;
  for (const Step& step : program.steps) {
    std::vector<int32_t> outputs(step.outputs);
    for (int32_t& output : outputs) output = next++;
    text += StrCat(indent, ValuesText(outputs), " = ", ToText(step.operation, indent), "(",
                   ValuesText(step.inputs), ")", step.name.empty() ? "" : "  # ", step.name, "\n");
  }
  return StrCat(text, indent, "return ", ValuesText(program.results), "\n");
}

std::string ToText(const Measure& measure) {
  if (measure.kind == Measure::Kind::kRank) return StrCat("rank(%", measure.input, ")");
  return StrCat(measure.kind == Measure::Kind::kSize ? "size" : "element", "(%", measure.input,
                ", ", measure.index, ")");
}

std::string ToText(const Assumption& assumption) {
  std::string value =
      Joined(assumption.terms, " * ", [](const Measure& term) { return ToText(term); });
  if (!value.empty() && assumption.factor != 1) value = StrCat(assumption.factor, " * ", value);
  if (value.empty() || assumption.offset != 0)
    value += StrCat(value.empty() ? "" : " + ", assumption.offset);
  return StrCat(ToText(assumption.measure), " = ", value);
}

}  // namespace zentf::schema
