// From a region of stock nodes to the program that replaces them.
#pragma once

#include <string_view>
#include <vector>

#include "tensorflow_plugin/ir/emit.h"
#include "tensorflow_plugin/pass/regions.h"

namespace zentf::pass {

struct FusedStep {
  std::string_view name;
  std::string op;
  std::vector<std::string_view> nodes;  // Those of the user's whose work it does.
};

struct CompiledRegion {
  std::vector<int> nodes;  // That it replaces, without the shared ones.
  std::vector<lowering::Source> inputs;
  std::vector<int> controls;
  std::vector<graphdef::Port> results;
  ir::Emitted emitted;
  std::vector<FusedStep> fused;
};

// Throws Refusal.
CompiledRegion Compile(const lowering::Facts& facts, Survey& survey, const Region& region);

}  // namespace zentf::pass
