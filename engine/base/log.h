// Lines on standard error, each starting with "zentf". Only warnings show by default.
#pragma once

#include <string_view>

namespace zentf {

enum class LogLevel { kWarning, kInfo, kDebug };

bool LogEnabled(LogLevel level);
void Log(LogLevel level, std::string_view message);

}  // namespace zentf
