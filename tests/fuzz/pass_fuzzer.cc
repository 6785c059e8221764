// Gives the graph pass arbitrary bytes as a GraphDef. It may reject them with InvalidArgument or
// return a sound graph; any other outcome is a finding.
#include "tensorflow_plugin/graphdef/graph_def.h"
#include "tensorflow_plugin/pass/optimize.h"
#include "tests/cpp/graph_maker.h"
#include "tests/cpp/soundness.h"

namespace zentf::test {
namespace {

// What TensorFlow would say about the graph is read from the graph, so that it is mutated too.
lowering::Request RequestFor(std::string_view message, const graphdef::GraphDef& graph) {
  lowering::Request request = {message, {}, {}, nullptr};
  for (const graphdef::NodeDef& node : graph.nodes) {
    const bool fetched = node.op == "_Retval" || node.name.starts_with("fetch");
    if (fetched) request.fetched.emplace_back(node.name);
    if (fetched || node.name.starts_with("feed")) request.preserved.emplace_back(node.name);
  }
  request.output_properties = [&graph](const std::string& name) -> std::vector<std::string> {
    for (const graphdef::NodeDef& node : graph.nodes) {
      if (node.name != name) continue;
      const graphdef::DeclaredShape shape = node.Shape("_output_shapes");
      const std::string unknown_rank = wire::Writer().Integer(3, 1).Release();
      return {wire::Writer()
                  .Integer(1, static_cast<int>(node.Type("T")))
                  .Bytes(2, shape ? ShapeProto(*shape) : unknown_rank)
                  .Release()};
    }
    return {};
  };
  return request;
}

void Try(std::string_view message) {
  graphdef::GraphDef graph;
  lowering::Request request;
  pass::Result result;
  try {
    graph = graphdef::ReadGraphDef(message);
    request = RequestFor(message, graph);
    result = pass::Optimize(request);
  } catch (const InvalidArgument&) {
    return;
  }
  if (result.graph) RequireSound(request, *result.graph);
}

}  // namespace
}  // namespace zentf::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  zentf::test::Try({reinterpret_cast<const char*>(data), size});
  return 0;
}
