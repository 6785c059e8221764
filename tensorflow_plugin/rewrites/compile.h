// From a region of stock nodes to the program that replaces them.
#pragma once

#include <string_view>
#include <vector>

#include "tensorflow_plugin/graph/schedule.h"
#include "tensorflow_plugin/rewrites/regions.h"

namespace zentf::rewrites {

struct FusedStep {
  std::string_view name;
  std::string op;
  std::vector<std::string_view> nodes;  // Those of the user's whose work it does.
};

struct CompiledRegion {
  std::vector<int> nodes;  // That it replaces, without the shared ones.
  std::vector<Source> inputs;
  std::vector<int> controls;
  std::vector<graph::Port> results;
  graph::Schedule schedule;
  std::vector<FusedStep> fused;
};

// Throws Refusal.
CompiledRegion Compile(const Facts& facts, Survey& survey, const Region& region);

}  // namespace zentf::rewrites
