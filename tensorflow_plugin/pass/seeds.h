// The stock nodes that advance a seed for a region's loops.
//
// TensorFlow's loop advances its seed at each iteration, so concurrent callers draw different
// numbers. Ours cannot, and takes a range of seeds instead. Say that the seed is 40, and that the
// loop adds 1 to it at most 100 times. Before the region runs the variable becomes 140, which is
// where the next caller starts. If the loop ends after 7 iterations and the variable is still 140,
// it goes back to 47, as in stock. If someone has changed it meanwhile, or if the region fails, it
// stays as it is: some seeds are skipped, and none is used twice.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/function_ref.h"
#include "tensorflow_plugin/graphdef/graph_def.h"

namespace zentf::pass {

// The strings name tensors of the graph.
struct SeedVariable {
  std::string_view device;
  std::string handle;
  DType dtype = DType::kInt64;
  std::string most;  // That the loops can add to it.
  std::string last;  // The seed after the loops.
};

// The names of nodes.
struct Reservation {
  std::string first;    // Gives the seed that the loops start from.
  std::string made;     // The region must wait for it.
  std::string settled;  // Ends when the unused seeds have been given back.
};

// `new_name` gives a name for a new node with that op.
Reservation ReserveSeeds(wire::Writer& graph, FunctionRef<std::string(std::string_view)> new_name,
                         const SeedVariable& seed);

}  // namespace zentf::pass
