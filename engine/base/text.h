// String building without iostreams.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "engine/base/dims.h"

namespace zentf {

inline void AppendText(std::string& text, std::string_view part) { text += part; }

template <std::integral Number>
void AppendText(std::string& text, Number number) {
  text += std::to_string(number);
}

// Shapes read as in TensorFlow's messages: [2,3].
inline void AppendText(std::string& text, const Dims& dims) {
  text += '[';
  for (size_t i = 0; i < dims.size(); ++i) text += (i > 0 ? "," : "") + std::to_string(dims[i]);
  text += ']';
}

template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  std::string text;
  (AppendText(text, parts), ...);
  return text;
}

}  // namespace zentf
