#include "tensorflow_plugin/base/log.h"

#include <cstdio>

#include "tensorflow_plugin/base/settings.h"
#include "tensorflow_plugin/base/text.h"

namespace zentf {

bool LogEnabled(LogLevel level) {
  // Warnings must not ask for the settings: reading those may itself warn.
  return level == LogLevel::kWarning || level <= GetSettings().log_level;
}

void Log(LogLevel level, std::string_view message) {
  if (!LogEnabled(level)) return;
  const char* prefix = level == LogLevel::kWarning ? "zentf: warning: " : "zentf: ";
  std::fputs(StrCat(prefix, message, "\n").c_str(), stderr);
}

}  // namespace zentf
