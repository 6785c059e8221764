#include "engine/ir/verify.h"

#include <map>

#include "engine/base/text.h"
#include "engine/ir/ops.h"
#include "engine/ir/print.h"

namespace zentf::ir {
namespace {

template <typename... Parts>
void Expect(bool condition, const Node& node, const Parts&... fault) {
  if (!condition) throw Unsound(StrCat("%", node.id, " (", node.name, ") ", fault...));
}

// A rule may know more than inference does, or less, but nothing else.
bool Contradict(const Type& a, const Type& b) {
  if (a.dtype != b.dtype || (a.shape && b.shape && a.rank() != b.rank())) return true;
  const auto is_size = [](const Dim& dim) { return dim.is_constant() && dim.offset >= 0; };
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (is_size(a.dim(axis)) && is_size(b.dim(axis)) && a.dim(axis) != b.dim(axis)) return true;
  }
  return false;
}

void VerifyOperation(Symbols& symbols, const Node& node) {
  const auto outputs = static_cast<int>(node.outputs.size());
  const schema::Traits traits = TraitsOf(*node.operation);
  Expect(!node.bodies.empty()
             ? std::ssize(node.inputs) == 2 * outputs + 1
             : traits.inputs.Admits(std::ssize(node.inputs)) && traits.outputs.Admits(outputs),
         node, "has the wrong number of inputs or outputs");
  const Types types = InferTypes(symbols, node, outputs);
  Expect(std::ssize(types) == outputs, node, "is inferred to have ", types.size(), " outputs");
  for (int port = 0; port < outputs; ++port) {
    if (!Contradict(node.outputs[port], types[port])) continue;
    Expect(false, node, "is ", ToText(node.outputs[port]), " but gives ", ToText(types[port]));
  }
}

}  // namespace

void Verify(Function& function) {
  Symbols symbols = function.symbols();  // Verifying must change nothing.
  const std::vector<Node*> nodes =
      function.PostOrder(function.results(), [](const Node&) { return false; });
  std::map<std::pair<Value, const Node*>, int> listed;
  for (Node* node : nodes) {
    for (int port = 0; port < std::ssize(node->outputs); ++port) {
      for (const Node* user : node->outputs[port].users) ++listed[{node->output(port), user}];
    }
  }
  for (const Node* node : nodes) {
    Expect(node->attached, *node, "is needed but was dropped");
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Value input = node->inputs[i];
      Expect(listed[{input, node}]-- > 0, *node, "is not among the users of its input ", i);
      Expect(node->ScopeOfInput(i)->IsWithin(input.node->scope), *node, "reads its input ", i,
             " from inside a loop or a branch");
    }
    if (node->operation) VerifyOperation(symbols, *node);
  }
  for (const Value result : function.results()) {
    Expect(result.node->scope == function.top(), *result.node, "is returned from inside a loop");
  }
}

}  // namespace zentf::ir
