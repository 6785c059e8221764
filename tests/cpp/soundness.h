// What must hold of every graph that the pass gives back, whatever it was given.
#pragma once

#include <string_view>

#include "tensorflow_plugin/pass/optimize.h"

namespace zentf::test {

// Throws an exception that names the first fault.
void RequireSound(const lowering::Request& request, std::string_view rewritten);

}  // namespace zentf::test
