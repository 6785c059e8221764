#include "tensorflow_plugin/lowering/facts.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/base/settings.h"
#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/annotations.h"
#include "tensorflow_plugin/lowering/placement.h"

namespace zentf::lowering {
namespace {

using graphdef::Port;
using graphdef::StockNode;

bool IsClaimedByCompiler(const StockNode& node) {
  for (const auto& [name, value] : node.attributes) {
    if (name == "_XlaCompile" || name == "_XlaMustCompile") {
      if (node.Bool(name)) return true;
    } else if (name.starts_with("_xla_") || name.starts_with("_tpu_") || name == "_XlaScope" ||
               name == "_XlaCluster" || name == "_replication_info" || name == "_kernel") {
      return true;
    }
  }
  return false;
}

// Clustering comes after us, and our ops would cut its clusters apart.
bool XlaClustersCpuGraphs() {
  constexpr std::string_view kFlag = "--tf_xla_cpu_global_jit";
  const char* text = std::getenv("TF_XLA_FLAGS");
  const std::string_view flags = text != nullptr ? text : "";
  const size_t at = flags.rfind(kFlag);
  if (at == std::string_view::npos) return false;
  const std::string_view rest = flags.substr(at + kFlag.size());
  return !rest.starts_with("=false") && !rest.starts_with("=0");
}

bool ForwardsHandle(const StockNode& node) {
  return node.Is({"Identity", "Enter", "Switch", "Merge", "NextIteration", "Exit"});
}

bool OnlyReadsHandle(const StockNode& node) {
  return node.Is({"ReadVariableOp", "_ReadVariablesOp", "ResourceGather", "ResourceGatherNd",
                  "VariableShape", "VarIsInitializedOp", "DisableCopyOnRead", "_Retval"});
}

Precision PrecisionOf(const graphdef::StockGraph& graph) {
  Precision precision = GetSettings().precision;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].op != "_Arg") continue;
    precision.Set(graph[id].String(kWeightsAttr), graph[id].String(kActivationsAttr));
    precision.calibrated |= !graph[id].String(kCalibratedAttr).empty();
  }
  return precision;
}

}  // namespace

Facts::Facts(const graphdef::StockGraph& graph, const Request& request)
    : graph_(graph),
      nodes_(graph.size()),
      precision_(PrecisionOf(graph)),
      stands_alone_(request.stands_alone) {
  MarkPreserved(request);
  TraceVariables();
  MarkSourcesAndWeights();
  if (stands_alone_) return;
  FindObstacles(request);
  if (is_function_) FindSameReads();
}

bool Facts::IsReadOnly(Port handle) const {
  const int variable = nodes_[handle.node].variable;
  return variable >= 0 && !nodes_[variable].written;
}

graphdef::DeclaredShape Facts::VariableShape(Port handle) const {
  const int variable = nodes_[handle.node].variable;
  if (variable < 0) return std::nullopt;
  return graph_[variable].Shape(graph_[variable].op == "_Arg" ? "_handle_shapes" : "shape");
}

std::optional<schema::Constant> Facts::ConstantOf(int node, int64_t limit) const {
  const StockNode& constant = graph_[node];
  if (constant.op != "Const" || nodes_[node].may_be_fed || !constant.String(kTensorAttr).empty())
    return std::nullopt;
  return graphdef::ReadConstant(constant.Tensor("value"), limit);
}

std::optional<schema::Constant> Facts::SmallConstant(int node) const {
  if (graph_[node].op == "_Arg" && !graph_[node].Tensor(kValueAttr).empty())
    return graphdef::ReadConstant(graph_[node].Tensor(kValueAttr), ir::kMaxFollowedElements);
  if (graph_[node].op != "Const") return std::nullopt;
  // Floats with axes are weights, which the kernels recognise by their addresses.
  const bool floating = IsFloating(graph_[node].Type("dtype"));
  return ConstantOf(node, floating ? 1 : ir::kMaxFollowedElements);
}

// Feeds are not listed apart from the other preserved nodes. A function has none.
void Facts::MarkPreserved(const Request& request) {
  for (int id = 0; id < graph_.size(); ++id) is_function_ |= graph_[id].Is({"_Arg", "_Retval"});
  for (const std::vector<std::string>* names : {&request.preserved, &request.fetched}) {
    for (const std::string& name : *names) {
      const int id = graph_.Find(std::string_view(name).substr(0, name.find(':')));
      if (id < 0) continue;
      nodes_[id].preserved = true;
      nodes_[id].fetched = !is_function_ && graph_[id].op != "NoOp";
      nodes_[id].may_be_fed = !is_function_ && graph_[id].has_readers();
    }
  }
}

void Facts::TraceVariables() {
  for (const int id : graph_.order()) {
    const StockNode& node = graph_[id];
    int& variable = nodes_[id].variable;
    if (nodes_[id].may_be_fed) continue;
    if (node.op == "VarHandleOp" ||
        (node.op == "_Arg" && node.Type("T") == graphdef::kResourceDType)) {
      variable = id;
    } else if (ForwardsHandle(node) && node.data_inputs > 0) {
      for (int i = 0; i < (node.op == "Merge" ? node.data_inputs : 1); ++i) {
        variable = std::max(variable, nodes_[node.inputs[i].node].variable);
      }
    }
  }
  for (int id = 0; id < graph_.size(); ++id) {
    const StockNode& node = graph_[id];
    bool changes = !OnlyReadsHandle(node) && (!ForwardsHandle(node) || nodes_[id].may_be_fed);
    for (int i = 0; node.op == "Merge" && i < node.data_inputs; ++i) {
      changes |= nodes_[node.inputs[i].node].variable != nodes_[id].variable;
    }
    for (int i = 0; changes && i < node.data_inputs; ++i) {
      const int variable = nodes_[node.inputs[i].node].variable;
      if (variable >= 0) nodes_[variable].written = true;
    }
  }

  // Handles of one name may be one variable, since a container can be named in two ways.
  const auto name_of = [&](int id) {
    const std::string_view shared = graph_[id].String("shared_name");
    return shared.empty() ? graph_[id].name : shared;
  };
  std::set<std::string_view> written;
  for (int id = 0; id < graph_.size(); ++id) {
    if (graph_[id].op == "VarHandleOp" && nodes_[id].written) written.insert(name_of(id));
  }
  for (int id = 0; id < graph_.size(); ++id) {
    if (graph_[id].op == "VarHandleOp") nodes_[id].written = written.contains(name_of(id));
  }
}

void Facts::MarkSourcesAndWeights() {
  for (int id = 0; id < graph_.size(); ++id) {
    caches_weights_ &= !graph_[id].op.starts_with("Inplace");
  }
  for (const int id : graph_.order()) {
    const StockNode& node = graph_[id];
    NodeFacts& facts = nodes_[id];
    if (facts.may_be_fed) continue;
    const auto from_source = [&](Port input) { return nodes_[input.node].source; };
    facts.source = (node.Is({"_Arg", "Const", "VarHandleOp", "ReadVariableOp"}) ||
                    (node.op == "Identity" && facts.variable >= 0)) &&
                   std::all_of(node.inputs.begin(), node.inputs.end(), from_source);
    if (!caches_weights_) continue;
    if (node.op == "Const") {
      facts.weight = !SmallConstant(id);
    } else if (node.data_inputs > 0 && graph_[node.inputs[0].node].device == node.device) {
      const bool forwards = node.Is({"Enter", "Switch"}) ||
                            (node.op == "Identity" && !node.has_controls() && !facts.preserved);
      facts.weight = node.op == "ReadVariableOp" ? IsReadOnly(node.inputs[0])
                                                 : forwards && nodes_[node.inputs[0].node].weight;
    }
  }
}

// Each `cache[layer]` reads the variable anew. A function orders every read that follows a write
// after it, so the reads that wait for nothing all give the same value. As one input, the variable
// can be seen to be updated in parts.
void Facts::FindSameReads() {
  std::map<int, int> firsts;
  for (const int id : graph_.order()) {
    const StockNode& node = graph_[id];
    if (node.op != "ReadVariableOp" || !nodes_[id].source || nodes_[id].obstacle ||
        node.data_inputs != 1) {
      continue;
    }
    const int variable = nodes_[node.inputs[0].node].variable;
    const graphdef::DeclaredShape shape = VariableShape(node.inputs[0]);
    if (!shape || std::ranges::count(*shape, -1) > 0 || !nodes_[variable].written) continue;
    const int first = firsts.emplace(variable, id).first->second;
    if (first != id && graph_[first].Type("dtype") == node.Type("dtype"))
      nodes_[id].same_read = first;
  }
}

// What lies only behind a feed is pruned later. In a region it could not be, and the region would
// then ask for placeholders that nobody feeds.
std::vector<bool> Facts::SureToRun(const Request& request) const {
  std::vector<bool> runs(graph_.size(), is_function_);
  if (is_function_) return runs;
  std::vector<int> pending;
  const auto reach = [&](int id) {
    if (id >= 0 && !runs[id]) pending.push_back(id);
    if (id >= 0) runs[id] = true;
  };
  for (const std::string& name : request.fetched) {
    reach(graph_.Find(std::string_view(name).substr(0, name.find(':'))));
  }
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    for (const Port input : graph_[id].inputs) {
      if (!nodes_[input.node].may_be_fed) reach(input.node);
    }
  }
  return runs;
}

void Facts::FindObstacles(const Request& request) {
  // Freezing and converting also run Grappler, and keep its result. Only a user places their
  // graphs.
  bool placed = !request.kept;
  for (int id = 0; id < graph_.size(); ++id) {
    const bool end = nodes_[id].preserved || graph_[id].Is({"Placeholder", "_Arg", "VarHandleOp"});
    placed &= !end || IsPlaced(graph_[id].device);
  }
  const KnownTasks tasks;
  const bool clustered = XlaClustersCpuGraphs();
  const std::vector<bool> runs = SureToRun(request);
  for (int id = 0; id < graph_.size(); ++id) {
    std::optional<Reason>& obstacle = nodes_[id].obstacle;
    if (!runs[id]) obstacle = {Code::kBoundary, "it may be replaced by a feed"};
    if (IsClaimedByCompiler(graph_[id]))
      obstacle = {Code::kOtherCompiler, "it is marked for another compiler or kernel"};
    if (graph_[id].Is({"ResourceGather", "ResourceGatherNd"}) && !request.variables_are_accessible)
      obstacle = {Code::kVariable,
                  "zentf does not know how this release of TensorFlow locks a variable"};
    const std::string_view device = graph_[id].device;
    if (!tasks.Include(device))
      obstacle = {Code::kBoundary,
                  "its task may lack the plugin; ZENTF_JOBS names those that have it"};
    if (!IsPlaced(device) || !IsCpu(device))
      obstacle = {Code::kPlacement, "it is not placed on a CPU"};
    if (clustered) obstacle = {Code::kClustering, "XLA clusters CPU graphs in this process"};
    if (!placed) obstacle = {Code::kBoundary, "the graph is being converted, not run"};
  }
}

}  // namespace zentf::lowering
