// Where Grappler expects a graph to run short of memory, which it does from about 200 MB on, it
// turns each AddN into writes to a temporary variable. Those would cut layers apart, and keep a
// whole loop from us.
#pragma once

#include <optional>
#include <string>

#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tensorflow_plugin/lowering/request.h"

namespace zentf::pass {

// The graph with an AddN again for each such sum of a few terms on a CPU, if it has any.
std::optional<std::string> RestoreSums(const graphdef::StockGraph& graph,
                                       const lowering::Request& request);

}  // namespace zentf::pass
