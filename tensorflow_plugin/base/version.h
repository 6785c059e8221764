#pragma once

namespace zentf {

// The one place that states the version. The Python, C++ and Java packages read it from here.
inline constexpr const char* kVersion = "0.1.0";

}  // namespace zentf
