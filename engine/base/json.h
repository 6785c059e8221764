#pragma once

#include <string>
#include <string_view>

namespace zentf {

// `text` as a JSON string, quotes included.
inline std::string JsonString(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string json = "\"";
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      json += {'\\', 'u', '0', '0', kDigits[letter >> 4], kDigits[letter & 15]};
    } else {
      json += static_cast<char>(letter);
    }
  }
  return json + '"';
}

}  // namespace zentf
