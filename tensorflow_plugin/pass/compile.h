// From a region of stock nodes to the program that replaces them.
#pragma once

#include <vector>

#include "engine/compiler/compile.h"
#include "tensorflow_plugin/pass/regions.h"
#include "tensorflow_plugin/region_op/region_op.h"

namespace zentf::pass {

struct CompiledRegion {
  std::vector<int> nodes;  // That it replaces, without the shared ones.
  std::vector<lowering::InputSource> inputs;
  std::vector<int> controls;
  std::vector<graphdef::Port> results;
  // The handles of the seeds that its loops advance. The outputs after the results are their
  // values.
  std::vector<graphdef::Port> seeds;
  // Gives the most that the loops can add to each seed, from the inputs with these numbers.
  schema::Module reservation;
  std::vector<size_t> reservation_inputs;
  schema::Module module;
  std::vector<int> assignments;  // For each of the module's states, the node that stores it.
  region_op::Wiring wiring;
  std::vector<DType> input_types;
  std::vector<DType> result_types;
  std::vector<compiler::FusedStep> fused;
};

// Throws Refusal.
CompiledRegion Compile(const lowering::Facts& facts, Survey& survey, const Region& region);

}  // namespace zentf::pass
