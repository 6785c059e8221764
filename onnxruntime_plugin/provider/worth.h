#pragma once

#include "engine/compiler/graph.h"

namespace zentf::onnx {

// Whether a lowered region with those results would gain more than its call costs.
bool IsWorthTaking(compiler::Graph& region, const ir::Values& results, bool is_whole_graph);

}  // namespace zentf::onnx
