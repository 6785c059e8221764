#include "tensorflow_plugin/exported/stored_graph.h"

#include <map>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "tensorflow_plugin/lowering/annotations.h"
#include "tensorflow_plugin/lowering/refusals.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::exported {
namespace {

using namespace graphdef;
using namespace lowering;

// The interfaces for C, Java and Python have no complex arrays.
bool SuitsCaller(DType dtype) { return IsPlain(dtype) && dtype != DType::kComplex; }

// Larger ones are tensors of the file. tf-keras's layer norm has constants of ones and zeros that
// must stay in the graph to be recognised, and they can be this large.
constexpr int64_t kMostElementsInGraph = 1 << 20;

constexpr auto kFloat64DType = static_cast<DType>(2);

[[noreturn]] void Refuse(int node, const Reason& reason) {
  Refusal refusal(reason);
  refusal.node = node;
  throw refusal;
}

bool IsKnownOp(const StockNode& node) {
  return FindStockOp(node.op) != nullptr ||
         node.Is({"_Arg", "_Retval", "Const", "VarHandleOp", "AssignVariableOp", "Assert", "Switch",
                  "Merge", "Enter", "Exit", "LoopCond", "NextIteration"});
}

// The nodes with that op, in the order of their indices.
std::vector<int> Numbered(const StockGraph& graph, std::string_view op) {
  std::map<int64_t, int> by_index;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].op == op)
      Require(by_index.emplace(graph[id].Int("index"), id).second, "two ", op, "s have one index");
  }
  std::vector<int> nodes;
  for (const auto& [index, id] : by_index) {
    Require(index == std::ssize(nodes), "an index is missing among the ", op, "s");
    nodes.push_back(id);
  }
  return nodes;
}

Declaration DeclarationOf(const ir::Type& type) {
  Declaration declaration = {type.dtype, {}};
  if (type.shape) declaration.shape.emplace();
  for (int axis = 0; axis < type.rank(); ++axis)
    declaration.shape->push_back(type.dim(axis).is_constant() ? type.dim(axis).offset : -1);
  return declaration;
}

Declaration ArgumentAt(const StockNode& node) {
  return {node.Type("T"), node.Shape("_output_shapes")};
}

// The graph, lowered once. Calls are checked against its arguments, so all their sizes are trusted.
class Version {
 public:
  Version(const Facts& facts, bool optimise)
      : facts_(facts),
        nodes_(facts.graph()),
        graph_(compiler::Options::FromEnvironment(facts.precision(), optimise)),
        lowering_(facts, graph_, Trust::kEverything,
                  [this](Port port, ir::Origin /*origin*/) { return Import(port); }) {
    std::vector<int> all(nodes_.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<Port> results;
    for (const int id : Numbered(nodes_, "_Retval")) {
      Need(nodes_[id].data_inputs == 1 && nodes_[id].frame == 0, kMalformed);
      results.push_back(nodes_[id].inputs[0]);
    }
    lowering_.Expose(all, results);
    lowering_.LowerAll();
    for (const Port port : results) AddResult(port);
    const Lowering::Effects effects = lowering_.TakeEffects();
    if (effects.assertions) graph_.Output(effects.assertions);
    for (const WrittenVariable& variable : effects.written)
      graph_.Assign(lowering_.sources().at({InputSource::Kind::kRead, variable.handle}),
                    variable.value);
    for (const auto& [source, value] : lowering_.sources()) {
      if (IsPlain(value->dtype)) graph_.AddParameter(value);
    }
  }

  compiler::Graph* graph() { return &graph_; }
  const std::vector<Declaration>& results() const { return results_; }

  std::vector<Feed> Feeds() const {
    std::vector<Feed> feeds;
    for (const auto& [source, value] : lowering_.sources()) {
      if (IsPlain(value->dtype))
        feeds.push_back(FeedFrom(source, DeclarationOf(*value.operator->())));
    }
    return feeds;
  }

 private:
  ir::Value Import(Port port) {
    const StockNode& node = nodes_[port.node];
    Need(node.Is({"_Arg", "VarHandleOp"}) && port.index == 0, kMalformed);
    const ir::Type type = node.op == "_Arg" ? TypeFrom(ArgumentAt(node)) : ir::Type{kResourceDType};
    return graph_.AddInput(type, ir::Origin::kData);
  }

  void AddResult(Port port) {
    const ir::Value value = lowering_.ValueOf(port);
    if (!SuitsCaller(value->dtype)) Refuse(port.node, kUnhandledType);
    if (value.node->scope != graph_.top()) Refuse(port.node, kMalformed);
    graph_.Output(value);
    results_.push_back(DeclarationOf(*value.operator->()));
  }

  Feed FeedFrom(const InputSource& source, const Declaration& declared) const {
    const StockNode& node = nodes_[source.port.node];
    if (source.kind == InputSource::Kind::kTensor)
      return {Feed::Kind::kArgument, declared, node.Int("index")};
    if (source.kind != InputSource::Kind::kConstant) {
      const int variable = facts_[source.port.node].variable;
      return {facts_[variable].written ? Feed::Kind::kState : Feed::Kind::kWeight, declared, 0,
              std::string(nodes_[variable].String("shared_name"))};
    }
    if (const std::string_view tensor = node.String(kTensorAttr); !tensor.empty())
      return {Feed::Kind::kWeight, declared, 0, std::string(tensor)};
    std::optional<schema::Constant> constant =
        facts_.ConstantOf(source.port.node, kMostElementsInGraph);
    Require(constant.has_value(), "the constant '", node.name, "' is malformed");
    return {Feed::Kind::kConstant, declared, 0, {}, std::move(constant->bytes)};
  }

  const Facts& facts_;
  const StockGraph& nodes_;
  compiler::Graph graph_;
  Lowering lowering_;
  std::vector<Declaration> results_;
};

// Throws Refusal.
CompiledGraph CompileWhole(const StockGraph& graph) {
  Need(graph.structured(), kOddCycles);
  Request request;
  request.stands_alone = true;
  const Facts facts(graph, request);
  Version optimised(facts, true), literal(facts, false);
  CompiledGraph result = {{}, optimised.Feeds(), {}, optimised.results()};
  result.compiled = compiler::Compile(std::array{optimised.graph(), literal.graph()});
  for (const int id : Numbered(graph, "_Arg")) {
    result.arguments.push_back(ArgumentAt(graph[id]));
    if (!SuitsCaller(result.arguments.back().dtype)) Refuse(id, kUnhandledType);
    if (!result.arguments.back().shape) Refuse(id, kUnknownRank);
  }
  return result;
}

}  // namespace

CompiledGraph CompileGraph(std::string_view message) {
  const StockGraph graph(message);
  try {
    return CompileWhole(graph);
  } catch (const Refusal& refusal) {
    Reject("'", refusal.node >= 0 ? graph[refusal.node].name : "the graph",
           "' cannot run: ", refusal.text);
  }
}

Json::List RefusalsOf(std::string_view message) {
  const StockGraph graph(message);
  Json::List refusals;
  for (int id = 0; id < graph.size(); ++id) {
    if (!IsKnownOp(graph[id])) {
      refusals.push_back(DescribeRefusal(graph[id], Refusal(kNoKernel)));
    } else if (graph[id].Type("T") == kFloat64DType) {
      refusals.push_back(DescribeRefusal(graph[id], Refusal(kUnhandledType)));
    }
  }
  try {
    if (refusals.empty()) CompileWhole(graph);
  } catch (const Refusal& refusal) {
    const StockNode none;
    refusals.push_back(DescribeRefusal(refusal.node >= 0 ? graph[refusal.node] : none, refusal));
  }
  return refusals;
}

}  // namespace zentf::exported
