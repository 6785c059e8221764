#pragma once

namespace zentf {

// The Python and C++ packages read the version from here. A test holds java/pom.xml to it.
inline constexpr const char* kVersion = "0.1.0";

}  // namespace zentf
