// Finds loops that can run side by side, such as the two directions of a recurrent layer. With a
// small batch, one step of such a loop is too short to share among threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/schema/program.h"

namespace zentf::executor {

struct PlacedStep {
  const schema::Step* step = nullptr;
  int32_t first_value = 0;   // The number of its first output.
  bool beside_next = false;  // It and the next are loops, and neither needs the other.
};

// The steps of a well-formed program, each still after those that it reads.
std::vector<PlacedStep> OrderSteps(const schema::Program& program);

}  // namespace zentf::executor
