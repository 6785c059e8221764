// JSON, for reports and for the headers of files.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace zentf {

class Json {
 public:
  struct Member;
  using List = std::vector<Json>;
  using Members = std::vector<Member>;  // In their order in the text.

  // NOLINTBEGIN(google-explicit-constructor)
  Json() = default;  // null
  Json(bool truth);
  Json(std::integral auto number);
  Json(double number);
  Json(std::string_view text);
  Json(const std::string& text);
  Json(const char* text);
  Json(List items);
  // NOLINTEND(google-explicit-constructor)
  static Json Object(Members members);

  // Throws InvalidArgument if the text is malformed.
  static Json Parse(std::string_view text);
  std::string Text() const;

  // Each throws InvalidArgument if the value is of another kind.
  int64_t integer() const;
  const std::string& string() const;
  const List& items() const;
  const Members& members() const;
  const Json& operator[](std::string_view key) const;
  const Json* Find(std::string_view key) const;  // Null if the object has no such member.

 private:
  class Parser;

  template <typename Kind>
  const Kind& As(std::string_view name) const;
  void AppendTo(std::string& text) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, List, Members> value_;
};

struct Json::Member {
  std::string key;
  Json value;
};

// Only here, since they need a whole Member.
inline Json::Json(bool truth) : value_(truth) {}
Json::Json(std::integral auto number) : value_(static_cast<int64_t>(number)) {}
inline Json::Json(double number) : value_(number) {}
inline Json::Json(std::string_view text) : value_(std::string(text)) {}
inline Json::Json(const std::string& text) : value_(text) {}
inline Json::Json(const char* text) : value_(std::string(text)) {}
inline Json::Json(List items) : value_(std::move(items)) {}

}  // namespace zentf
