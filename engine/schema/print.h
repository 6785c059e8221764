// Programs as text, for ZENTF_LOG=debug, errors and tests. Fields with their defaults are left out.
#pragma once

#include <string>

#include "engine/schema/module.h"

namespace zentf::schema {

// Such as "MatMul{transpose_b epilogue=[Add(x0, x1); Relu(r0)]}". A program inside it takes lines
// of its own, each after `indent`.
std::string ToText(const Operation& operation, const std::string& indent = "");

// A line for each step, as in "%2 = Softmax(%1)  # name", and then one for the results.
std::string ToText(const Program& program, const std::string& indent = "");

// Such as "size(%0, 1) = 8".
std::string ToText(const Assumption& assumption);
std::string ToText(const Measure& measure);

}  // namespace zentf::schema
