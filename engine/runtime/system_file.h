#pragma once

#include <cstdio>
#include <string>

namespace zentf {

// The start of a small file under /proc or /sys, or nothing.
inline std::string ReadSystemFile(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return "";
  std::string text(size_t{1} << 14, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  std::fclose(file);
  return text;
}

}  // namespace zentf
