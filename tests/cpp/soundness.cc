#include "tests/cpp/soundness.h"

#include "engine/schema/codec.h"
#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tensorflow_plugin/region_op/region_op.h"

namespace zentf::test {

void RequireSound(const lowering::Request& request, std::string_view rewritten) {
  // Reading it shows that names are unique and that every input exists.
  const graphdef::StockGraph before(request.graph), after(rewritten);
  Require(after.structured(), "The graph has a cycle, or an edge between loops");
  Require(after.other_fields() == before.other_fields(), "The graph's other fields changed");
  for (const std::string& name : request.preserved) {
    Require(before.Find(name) < 0 || after.Find(name) >= 0, "The node ", name, " is gone");
  }
  for (int id = 0; id < after.size(); ++id) {
    const graphdef::StockNode& node = after[id];
    if (node.op != region_op::kName || before.Find(node.name) >= 0) continue;
    const schema::Program program =
        schema::Decode(node.String(region_op::kProgramAttr)).versions[0].program;
    Require(program.inputs == node.data_inputs, "A program does not fit its region");
    for (const graphdef::Use use : node.uses) {
      Require(use.index < std::ssize(program.results), "A region lacks an output that is read");
    }
  }
}

}  // namespace zentf::test
