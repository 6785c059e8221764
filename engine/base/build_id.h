#pragma once

#include <string>

namespace zentf {

// Bytes that differ between any two builds of the library: the hash that the linker wrote into it.
// Without one they differ between any two processes.
const std::string& BuildId();

}  // namespace zentf
