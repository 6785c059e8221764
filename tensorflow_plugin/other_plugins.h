// Other plugins that have claimed the CPU's graphs, or may be about to.
#pragma once

#include <optional>
#include <string>

namespace zentf {

struct OtherPlugin {
  std::string path;
  bool is_zentf = false;
};

// An active copy of this library, or any other library that has a graph pass: which device that
// pass will claim cannot be known before it does.
std::optional<OtherPlugin> FindOtherPlugin();

}  // namespace zentf
