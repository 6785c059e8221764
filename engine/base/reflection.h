// Lets a struct or an enum list its members once, for everything that walks them: the encoding, its
// hash, the printer and the verifier.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <tuple>

namespace zentf {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ZENTF_FIELDS(...)                                       \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
  auto Fields() { return std::tie(__VA_ARGS__); }               \
  auto Fields() const { return std::tie(__VA_ARGS__); }

// An enum inside a struct.
#define ZENTF_ENUM(Name, ...)                                                       \
  enum class Name : uint8_t { __VA_ARGS__ };                                        \
  friend constexpr std::string_view NameOf(Name value) {                            \
    const std::string_view name = NameAt(#__VA_ARGS__, static_cast<size_t>(value)); \
    return name.substr(name.empty() ? 0 : 1);                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)

// From a list such as "a, b, c". Empty past its end.
constexpr std::string_view NameAt(std::string_view list, size_t index) {
  for (; index > 0 && !list.empty(); --index) {
    list.remove_prefix(std::min(list.find(' '), list.size() - 1) + 1);
  }
  return list.substr(0, list.find(','));
}

template <typename T>
concept HasFields = requires { T::kFieldNames; };

// Calls visit(name, field) for each, in order.
template <typename T, typename Visit>
void ForEachField(T& value, const Visit& visit) {
  [[maybe_unused]] size_t index = 0;
  std::apply([&](auto&... fields) { (visit(NameAt(T::kFieldNames, index++), fields), ...); },
             value.Fields());
}

}  // namespace zentf
