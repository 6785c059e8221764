// The graph pass, free of TensorFlow: a serialised GraphDef in, another out.
#pragma once

#include <optional>
#include <string>

#include "engine/base/json.h"
#include "tensorflow_plugin/lowering/request.h"

namespace zentf::pass {

struct Result {
  std::optional<std::string> graph;  // None if there was nothing to take.
  std::string summary;               // One line that counts the nodes taken.
  Json report;                       // What was taken, and which costly nodes were left and why.
};

// Throws if the graph is malformed.
Result Optimize(const lowering::Request& request);

}  // namespace zentf::pass
