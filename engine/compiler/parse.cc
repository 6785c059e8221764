#include "engine/compiler/parse.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/compose/activations.h"

namespace zentf::compiler {
namespace {

using namespace ir;

// The words and the signs of one line.
class Tokens {
 public:
  explicit Tokens(std::string_view line) : rest_(line) {}

  std::string_view Peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size()));
    const auto in_word = [](unsigned char letter) {
      return std::isalnum(letter) != 0 ||
             std::string_view("_.%+-").find(letter) != std::string::npos;
    };
    const size_t length = std::ranges::find_if_not(rest_, in_word) - rest_.begin();
    return rest_.substr(0, std::max<size_t>(length, 1));
  }

  std::string_view Next() {
    const std::string_view token = Peek();
    Require(!token.empty(), "it ends too soon");
    rest_.remove_prefix(token.size());
    return token;
  }

  bool Take(std::string_view token) { return Peek() == token && !Next().empty(); }
  void Expect(std::string_view token) { Require(Take(token), "'", token, "' is missing"); }

  // Items with commas between them, up to `end`.
  void List(std::string_view end, FunctionRef<void()> read_item) {
    for (bool first = true; !Take(end); first = false) {
      if (!first) Expect(",");
      read_item();
    }
  }

 private:
  std::string_view rest_;
};

template <typename Number>
std::optional<Number> NumberIn(std::string_view word) {
  Number number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

template <typename Enum>
std::optional<Enum> MemberNamed(std::string_view word) {
  for (int number = 0; number <= UINT8_MAX; ++number) {
    if (NameOf(static_cast<Enum>(number)) == word) return static_cast<Enum>(number);
  }
  return std::nullopt;
}

template <typename T>
void Read(Tokens& tokens, T& value);

// A field is `name=value`, the name of a flag, or a member of one of the struct's enums.
template <typename T>
void ReadField(Tokens& tokens, T& value) {
  const std::string_view word = tokens.Next();
  const bool has_value = tokens.Take("=");
  bool found = false;
  ForEachField(value, [&]<typename Field>(std::string_view name, Field& field) {
    if (found) return;
    if (has_value && name == word) {
      Read(tokens, field);
      found = true;
    } else if constexpr (std::is_same_v<Field, bool>) {
      if (name == word) field = found = true;
    } else if constexpr (std::is_enum_v<Field>) {
      const std::optional<Field> member = has_value ? std::nullopt : MemberNamed<Field>(word);
      field = member.value_or(field);
      found = member.has_value();
    }
  });
  Require(found, "there is no field '", word, "'");
}

template <typename T>
void Read(Tokens& tokens, T& value) {
  if constexpr (std::is_same_v<T, schema::Program> || std::is_same_v<T, Formula> ||
                std::is_same_v<T, std::string>) {
    Reject("programs, formulas and strings have no text");
  } else if constexpr (HasFields<T>) {
    tokens.Expect("{");
    while (!tokens.Take("}")) ReadField(tokens, value);
  } else if constexpr (std::is_scalar_v<T>) {
    const std::string_view word = tokens.Next();
    std::optional<T> read;
    if constexpr (std::is_enum_v<T>) {
      read = MemberNamed<T>(word);
    } else if constexpr (std::is_same_v<T, bool>) {
      if (word == "0" || word == "1") read = word == "1";
    } else {
      read = NumberIn<T>(word);
    }
    Require(read.has_value(), "'", word, "' does not fit here");
    value = *read;
  } else {
    std::vector<typename T::value_type> items;
    tokens.Expect("[");
    tokens.List("]", [&] { Read(tokens, items.emplace_back()); });
    if constexpr (requires { value.resize(0); }) value.resize(items.size());
    Require(items.size() == value.size(), "a list must have ", value.size(), " items");
    std::ranges::move(items, value.begin());
  }
}

constexpr std::pair<std::string_view, compose::Activation*> kActivations[] = {
    {"Ceil", compose::Ceil},
    {"Tan", compose::Tan},
    {"Sign", compose::Sign},
    {"Reciprocal", compose::Reciprocal},
    {"Selu", compose::Selu},
    {"Softsign", compose::Softsign},
    {"Mish", compose::Mish},
    {"Gelu", compose::Gelu},
    {"GeluByTanh", compose::GeluByTanh},
    {"LogSoftmax", compose::LogSoftmax}};

class Parser {
 public:
  explicit Parser(Graph& graph) : graph_(graph) {}

  void Line(std::string_view line) {
    const size_t comment = std::min(line.find('#'), line.size());
    const size_t name = std::min(line.find_first_not_of("# ", comment), line.size());
    graph_.SetName(line.substr(name));
    tokens_ = Tokens(line.substr(0, comment));
    if (tokens_.Take("return")) {
      do graph_.Output(ReadOperand());
      while (tokens_.Take(","));
    } else if (tokens_.Take("assign")) {
      const Value state = ReadOperand();
      tokens_.Expect(",");
      graph_.Assign(state, ReadOperand());
    } else if (!tokens_.Peek().empty()) {
      ReadDefinition();
    }
    Require(tokens_.Peek().empty(), "'", tokens_.Peek(), "' is left over");
  }

 private:
  void ReadDefinition() {
    std::vector<std::string_view> names;
    tokens_.List("=", [&] { names.push_back(tokens_.Next()); });
    const std::string_view word = tokens_.Next();
    const bool declares = word == "input" || word == "weight" || word == "state";
    Require(declares ? names.size() == 1 : !names.empty(), "it names the wrong number of values");
    Value value = declares ? ReadDeclaration(word) : ReadNode(word, static_cast<int>(names.size()));
    for (const std::string_view name : names) {
      Require(name.starts_with('%') && name.find('.') == name.npos &&
                  values_.emplace(name, value).second,
              "'", name, "' is not a new name that starts with % and has no dot");
      ++value.port;
    }
  }

  Value ReadDeclaration(std::string_view kind) {
    DType dtype = DType::kFloat;
    std::vector<Graph::Size> sizes;
    Axes order;
    tokens_.Expect(":");
    Read(tokens_, dtype);
    tokens_.Expect("[");
    tokens_.List("]", [&] {
      const std::string_view word = tokens_.Next();
      const std::optional<int64_t> fixed = NumberIn<int64_t>(word);
      sizes.push_back(fixed ? Graph::Size(*fixed) : Graph::Size(std::string(word)));
    });
    if (kind == "state") return graph_.State(dtype, sizes);
    if (tokens_.Take("order")) Read(tokens_, order);
    return kind == "weight" ? graph_.Weight(dtype, sizes, order)
                            : graph_.Input(dtype, sizes, order);
  }

  Value ReadNode(std::string_view word, int outputs) {
    if (const std::optional<Opcode> opcode = MemberNamed<Opcode>(word)) {
      const Values operands = ReadOperands();
      Require(std::ssize(operands) == OperandCount(*opcode) && outputs == 1, word,
              " has the wrong number of operands or results");
      return graph_.Apply(*opcode, operands);
    }
    for (const auto& [name, activation] : kActivations) {
      if (name != word) continue;
      const Values operands = ReadOperands();
      Require(operands.size() == 1 && outputs == 1, word, " has one operand and one result");
      return activation(graph_, operands[0]);
    }
    const auto* known = std::ranges::find(schema::kOperationNames, word);
    Require(known != std::end(schema::kOperationNames), "there is no operation '", word, "'");
    schema::Operation operation = schema::BlankOperation(known - schema::kOperationNames);
    if (tokens_.Peek() == "{") std::visit([&](auto& each) { Read(tokens_, each); }, operation);
    Values operands = ReadOperands();
    // The builder folds the cast of a scalar, which is how the text has constants of every type.
    const auto* cast = std::get_if<schema::Cast>(&operation);
    if (cast != nullptr && cast->IsSound() && operands.size() == 1 && outputs == 1)
      return graph_.Cast(operands[0], cast->dtype);
    return graph_.Add(std::move(operation), std::move(operands), outputs);
  }

  Values ReadOperands() {
    Values operands;
    tokens_.Expect("(");
    tokens_.List(")", [&] { operands.push_back(ReadOperand()); });
    return operands;
  }

  Value ValueNamed(std::string_view name) const {
    const auto found = values_.find(name);
    Require(found != values_.end(), "'", name, "' is not defined");
    return found->second;
  }

  // Unknown for a value that is an integer whose element the compiler does not follow.
  Dim SizeIn(std::string_view word) const {
    if (const std::optional<int64_t> fixed = NumberIn<int64_t>(word)) return *fixed;
    if (!word.starts_with('%')) return graph_.SizeNamed(std::string(word));
    const size_t dot = word.find('.');
    const Value value = ValueNamed(word.substr(0, dot));
    if (dot == word.npos) {
      Require(value->dtype == DType::kInt64 && value->rank() == 0, "'", word, "' is no size");
      return value->elements ? value->elements->front() : Dim::Unknown();
    }
    const Dim size = value->dim(NumberIn<int>(word.substr(dot + 1)).value_or(value->rank()));
    Require(size.known, "there is no axis '", word, "'");
    return size;
  }

  Value ListOf(const std::vector<std::string_view>& words) {
    std::vector<Dim> sizes;
    sizes.reserve(words.size());
    for (const std::string_view word : words) sizes.push_back(SizeIn(word));
    if (std::ranges::all_of(sizes, &Dim::known)) return graph_.Integers(sizes);
    Values scalars;
    for (size_t i = 0; i < sizes.size(); ++i)
      scalars.push_back(sizes[i].known ? graph_.Integer(sizes[i]) : ValueNamed(words[i]));
    return graph_.Add(schema::Pack{0}, scalars);
  }

  // A list, or a list of lists of one length, as the amounts of a Pad are.
  Value RestOfList() {
    std::vector<std::string_view> words;
    int64_t rows = 0;
    const auto read_size = [&] { words.push_back(tokens_.Next()); };
    tokens_.List("]", [&] {
      if (!tokens_.Take("[")) return read_size();
      tokens_.List("]", read_size);
      ++rows;
    });
    const Value list = ListOf(words);
    if (rows == 0) return list;
    Require(std::ssize(words) % rows == 0, "its lists differ in length");
    return graph_.Canonical(graph_.Reshape(list, {rows, std::ssize(words) / rows}));
  }

  Value ReadOperand() {
    if (tokens_.Take("[")) return RestOfList();
    const std::string_view word = tokens_.Next();
    if (word.starts_with('%') && word.find('.') == word.npos) return ValueNamed(word);
    const std::optional<float> real =
        NumberIn<int64_t>(word) ? std::nullopt : NumberIn<float>(word);
    return real ? graph_.Scalar(*real) : graph_.Integer(SizeIn(word));
  }

  Graph& graph_;
  Tokens tokens_{""};
  std::map<std::string_view, Value> values_;
};

}  // namespace

void Parse(std::string_view text, Graph& graph) {
  Parser parser(graph);
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    try {
      parser.Line(line);
    } catch (const InvalidArgument& fault) {
      Reject("Line ", number, " of the graph is malformed: ", fault.what());
    }
  }
}

}  // namespace zentf::compiler
