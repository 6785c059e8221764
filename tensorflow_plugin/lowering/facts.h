// What may be assumed about each stock node, whatever its op.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/base/precision.h"
#include "engine/base/refusal.h"
#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tensorflow_plugin/lowering/request.h"

namespace zentf::lowering {

struct NodeFacts {
  bool preserved = false;   // Its name must stay.
  bool fetched = false;     // So must its value. That of a function leaves only by a _Retval.
  bool may_be_fed = false;  // Its readers may be given another value than the one it computes.
  bool source = false;      // An argument, constant or variable that waits for nothing else.
  bool weight = false;      // Its value is the same for as long as its address is.
  int variable = -1;        // For a resource handle, the node that it comes from.
  bool written = false;     // For that node: the graph may change the variable.
  int same_read = -1;       // For a read of such a variable: an earlier one that stands in for it.
  std::optional<Reason> obstacle;  // Why it must stay with TensorFlow.
};

class Facts {
 public:
  Facts(const graphdef::StockGraph& graph, const Request& request);

  const graphdef::StockGraph& graph() const { return graph_; }
  const NodeFacts& operator[](int node) const { return nodes_[node]; }

  // False if the graph changes tensors in place, so that an address proves nothing.
  bool caches_weights() const { return caches_weights_; }

  // See Request.
  bool stands_alone() const { return stands_alone_; }

  // What the graph asks for, or else the environment.
  Precision precision() const { return precision_; }

  // Whether the handle is that of a variable which this graph only reads.
  bool IsReadOnly(graphdef::Port handle) const;
  graphdef::DeclaredShape VariableShape(graphdef::Port handle) const;

  // The value of a Const, if the graph holds it and it has at most `limit` elements.
  std::optional<schema::Constant> ConstantOf(int node, int64_t limit) const;

  // The value of a Const that is small enough to copy into a program.
  std::optional<schema::Constant> SmallConstant(int node) const;

 private:
  void MarkPreserved(const Request& request);
  void TraceVariables();
  void MarkSourcesAndWeights();
  void FindSameReads();
  void FindObstacles(const Request& request);
  std::vector<bool> SureToRun(const Request& request) const;

  const graphdef::StockGraph& graph_;
  std::vector<NodeFacts> nodes_;
  Precision precision_;
  const bool stands_alone_;
  bool is_function_ = false;
  bool caches_weights_ = true;
};

}  // namespace zentf::lowering
