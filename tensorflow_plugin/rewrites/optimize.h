// The graph pass, free of TensorFlow: a serialised GraphDef in, another out.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace zentf::rewrites {

struct Request {
  std::string_view graph;
  std::vector<std::string> preserved;  // Nodes that are fed, fetched or kept.
  std::vector<std::string> fetched;
  // TensorFlow's static inference: a serialised OpInfo.TensorProperties for each output of the
  // named node, or none. The first call pays for inferring the whole graph. May be empty.
  std::function<std::vector<std::string>(const std::string& node)> output_properties;
};

struct Result {
  std::optional<std::string> graph;  // None if there was nothing to take.
  std::string summary;               // One line that counts the nodes taken.
  std::string report;  // JSON: what was taken, and which costly nodes were left and why.
};

// Throws if the graph is malformed.
Result Optimize(const Request& request);

}  // namespace zentf::rewrites
