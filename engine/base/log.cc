#include "engine/base/log.h"

#include <cstdio>

#include "engine/base/settings.h"
#include "engine/base/text.h"

namespace zentf {

bool LogEnabled(LogLevel level) {
  // Warnings must not ask for the settings: reading those may itself warn.
  return level == LogLevel::kWarning || level <= GetSettings().log_level;
}

void Log(LogLevel level, std::string_view message) {
  if (!LogEnabled(level)) return;
  const char* prefix = level == LogLevel::kWarning ? "zentf: warning: " : "zentf: ";
  std::string lines;
  while (!message.empty()) {
    const std::string_view line = message.substr(0, message.find('\n'));
    lines += StrCat(prefix, line, "\n");
    message.remove_prefix(std::min(line.size() + 1, message.size()));
  }
  std::fputs(lines.c_str(), stderr);
}

}  // namespace zentf
