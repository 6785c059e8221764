// Chooses the nodes that we take, and groups them into regions.
#pragma once

#include <optional>
#include <vector>

#include "engine/base/refusal.h"
#include "engine/compiler/graph.h"
#include "onnxruntime_plugin/graph/graph.h"

namespace zentf::onnx {

struct Partition {
  std::vector<std::vector<const Node*>> regions;
  std::vector<std::optional<Refusal>> refusals;  // For each node that stays with ONNX Runtime.
};

// With `takes_all`, a region need not be worth its call.
Partition Divide(const Graph& graph, const compiler::Options& options, bool takes_all);

}  // namespace zentf::onnx
