// A graph, with what TensorFlow says about it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace zentf::lowering {

struct Request {
  std::string_view graph;
  std::vector<std::string> preserved;  // Nodes that are fed, fetched or kept.
  std::vector<std::string> fetched;
  // TensorFlow's static inference: a serialised OpInfo.TensorProperties for each output of the
  // named node, or none. The first call pays for inferring the whole graph. May be empty.
  std::function<std::vector<std::string>(const std::string& node)> output_properties;

  bool kept = false;  // The caller will keep the result, and not run it.
  // No TensorFlow will run any of it, as with an exported model. So devices and feeds do not
  // matter, and nobody else writes to its variables.
  bool stands_alone = false;
  bool variables_are_accessible = true;  // Our kernels can lock a variable through its handle.
};

}  // namespace zentf::lowering
