// One of an exported model's graphs, lowered whole. Its nodes are TensorFlow's own, so the lowering
// is the graph pass's, but there is no survey and no partitioning: nobody else could run a node.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/compiler/compile.h"
#include "tensorflow_plugin/graphdef/graph_def.h"

namespace zentf::exported {

// What one input of the compiled module is.
struct Feed {
  enum class Kind : uint8_t {
    kArgument,
    kWeight,    // A tensor of the file.
    kState,     // A variable that the graph writes to. A tensor of the file has its first value.
    kConstant,  // The graph holds its elements.
  };

  Kind kind = Kind::kArgument;
  graphdef::Declaration declared;
  int64_t argument = 0;
  std::string tensor = {};
  std::string elements = {};
};

struct CompiledGraph {
  compiler::Compiled compiled;
  std::vector<Feed> feeds;
  std::vector<graphdef::Declaration> arguments;
  std::vector<graphdef::Declaration> results;  // The module may have one more, for its assertions.
};

// Throws InvalidArgument for a malformed graph, and for one with a node that we cannot run.
CompiledGraph CompileGraph(std::string_view message);

// The nodes that we cannot run, as lowering::DescribeRefusal gives them. These are all the nodes
// whose ops we lack or that compute in float64. If there are none, it is the first that is refused
// for another reason.
Json::List RefusalsOf(std::string_view message);

}  // namespace zentf::exported
