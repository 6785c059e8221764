#include "engine/base/json.h"

#include <algorithm>
#include <charconv>

#include "engine/base/error.h"

namespace zentf {
namespace {

void AppendQuoted(std::string& json, std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  json += '"';
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      json += {'\\', 'u', '0', '0', kDigits[letter >> 4], kDigits[letter & 15]};
    } else {
      json += static_cast<char>(letter);
    }
  }
  json += '"';
}

void AppendUtf8(std::string& text, uint32_t code_point) {
  const int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  constexpr uint32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLeads[trailing] | code_point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | (code_point >> 6 * i & 0x3f));
}

}  // namespace

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Json Document() {
    Json value = Value(0);
    SkipSpaces();
    Expect(rest_.empty());
    return value;
  }

 private:
  static constexpr int kMostDepth = 64;  // The parser recurses, perhaps on a small stack.

  static void Expect(bool condition) { Require(condition, "its JSON is malformed"); }

  void SkipSpaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(std::string_view token) {
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  bool TakeAfterSpaces(std::string_view token) {
    SkipSpaces();
    return Take(token);
  }

  template <typename ReadItem>
  void Items(std::string_view end, const ReadItem& read_item) {
    for (bool first = true; !TakeAfterSpaces(end); first = false) {
      Expect(first || Take(","));
      read_item();
    }
  }

  Json Value(int depth) {
    Require(depth < kMostDepth, "its JSON is nested too deeply");
    if (TakeAfterSpaces("\"")) return RestOfString();
    if (Take("[")) {
      List items;
      Items("]", [&] { items.push_back(Value(depth + 1)); });
      return items;
    }
    if (Take("{")) {
      Members members;
      Items("}", [&] {
        Expect(TakeAfterSpaces("\""));
        std::string key = RestOfString();
        Expect(TakeAfterSpaces(":"));
        members.push_back({std::move(key), Value(depth + 1)});
      });
      return Object(std::move(members));
    }
    if (Take("true")) return true;
    if (Take("false")) return false;
    return Take("null") ? Json() : Number();
  }

  Json Number() {
    const std::string_view text = rest_.substr(0, rest_.find_first_not_of("+-.0123456789eE"));
    rest_.remove_prefix(text.size());
    const auto reads_as = [&](auto& number) {
      const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
      return error == std::errc() && end == text.end();
    };
    if (int64_t integer = 0; reads_as(integer)) return integer;
    double real = 0;
    Expect(reads_as(real));
    return real;
  }

  uint32_t Utf16Unit() {
    uint32_t unit = 0;
    Expect(rest_.size() >= 4 &&
           std::from_chars(rest_.begin(), rest_.begin() + 4, unit, 16).ptr == rest_.begin() + 4);
    rest_.remove_prefix(4);
    return unit;
  }

  void AppendEscaped(std::string& text) {
    if (Take("u")) {
      const uint32_t unit = Utf16Unit();
      const bool is_pair = unit >> 10 == 0xd800 >> 10 && Take("\\u");
      return AppendUtf8(text,
                        is_pair ? 0x10000 + ((unit & 0x3ff) << 10) + (Utf16Unit() & 0x3ff) : unit);
    }
    constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    Expect(!rest_.empty() && kLetters.find(rest_[0]) != std::string_view::npos);
    text += kMeanings[kLetters.find(rest_[0])];
    rest_.remove_prefix(1);
  }

  std::string RestOfString() {
    for (std::string text;;) {
      const size_t plain = rest_.find_first_of("\"\\");
      Expect(plain != std::string_view::npos);
      text += rest_.substr(0, plain);
      const bool ends = rest_[plain] == '"';
      rest_.remove_prefix(plain + 1);
      if (ends) return text;
      AppendEscaped(text);
    }
  }

  std::string_view rest_;
};

Json Json::Object(Members members) {
  Json object;
  object.value_ = std::move(members);
  return object;
}

Json Json::Parse(std::string_view text) { return Parser(text).Document(); }

std::string Json::Text() const {
  std::string text;
  AppendTo(text);
  return text;
}

void Json::AppendTo(std::string& text) const {
  const char* separator = "";
  if (const auto* list = std::get_if<List>(&value_)) {
    text += '[';
    for (const Json& item : *list) item.AppendTo(text += std::exchange(separator, ","));
    text += ']';
  } else if (const auto* object = std::get_if<Members>(&value_)) {
    text += '{';
    for (const auto& [key, value] : *object) {
      AppendQuoted(text += std::exchange(separator, ","), key);
      value.AppendTo(text += ':');
    }
    text += '}';
  } else if (const auto* words = std::get_if<std::string>(&value_)) {
    AppendQuoted(text, *words);
  } else if (const auto* real = std::get_if<double>(&value_)) {
    char digits[32];
    const char* end =
        std::to_chars(digits, std::end(digits), *real, std::chars_format::scientific).ptr;
    text.append(digits, end - digits);  // With its exponent, so that it is read as a float again.
  } else if (const auto* whole = std::get_if<int64_t>(&value_)) {
    text += std::to_string(*whole);
  } else if (const auto* truth = std::get_if<bool>(&value_)) {
    text += *truth ? "true" : "false";
  } else {
    text += "null";
  }
}

template <typename Kind>
const Kind& Json::As(std::string_view name) const {
  const Kind* value = std::get_if<Kind>(&value_);
  if (value == nullptr) Reject("its JSON has something else where ", name, " belongs");
  return *value;
}

int64_t Json::integer() const { return As<int64_t>("an integer"); }
const std::string& Json::string() const { return As<std::string>("a string"); }
const Json::List& Json::items() const { return As<List>("a list"); }
const Json::Members& Json::members() const { return As<Members>("an object"); }

const Json* Json::Find(std::string_view key) const {
  const auto found = std::ranges::find(members(), key, &Member::key);
  return found != members().end() ? &found->value : nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr) Reject("its JSON lacks '", key, "'");
  return *value;
}

}  // namespace zentf
