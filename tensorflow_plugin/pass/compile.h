// From a region of stock nodes to the program that replaces them.
#pragma once

#include <string>
#include <vector>

#include "engine/schema/region.h"
#include "tensorflow_plugin/pass/regions.h"

namespace zentf::pass {

struct FusedStep {
  std::string name;
  std::string op;
  std::vector<std::string> nodes;  // Those of the user's whose work it does.
};

struct CompiledRegion {
  std::vector<int> nodes;  // That it replaces, without the shared ones.
  std::vector<lowering::Source> inputs;
  std::vector<int> controls;
  std::vector<graphdef::Port> results;
  // The handles of the seeds that its loops advance. The outputs after the results are their
  // values.
  std::vector<graphdef::Port> seeds;
  // Gives the most that the loops can add to each seed, from the inputs with these numbers.
  schema::Region reservation;
  std::vector<size_t> reservation_inputs;
  schema::Region region;
  std::vector<DType> dtypes;  // Of each value of the first version's program.
  std::vector<FusedStep> fused;
};

// Throws Refusal.
CompiledRegion Compile(const lowering::Facts& facts, Survey& survey, const Region& region);

}  // namespace zentf::pass
