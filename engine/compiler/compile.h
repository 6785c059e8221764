#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/compiler/graph.h"

namespace zentf::compiler {

struct FusedStep {
  std::string name;
  std::string op;
  std::vector<std::string> nodes;  // Those of the user's whose work it does.
};

// As the reports of `zentf explain` list it.
Json ToJson(const FusedStep& step);

struct Compiled {
  schema::Module module;
  std::vector<DType> result_types;  // The outputs', and then the states'.
  std::vector<FusedStep> steps;     // Of the first version.
};

// Each graph becomes a version, and is used up. They must have the same inputs and outputs, and may
// differ in what they assume of the inputs' sizes. Throws Refusal.
Compiled Compile(std::span<Graph* const> versions);
inline Compiled Compile(Graph& graph) { return Compile(std::array{&graph}); }

// All that the types of these inputs say, to be checked at each call. Throws Refusal.
std::vector<schema::Assumption> AssumptionsOf(const ir::Symbols& symbols, const ir::Values& inputs);

}  // namespace zentf::compiler
