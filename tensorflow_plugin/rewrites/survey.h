// Lowers the whole graph once, to learn which parts we can run and the type of every tensor.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorflow_plugin/rewrites/lowering.h"

namespace zentf::rewrites {

// A node, or a loop that we can run whole.
struct Entry {
  graph::Unit unit;
  std::vector<int> nodes;
  bool runnable = false;
  bool shared = false;  // Cheap and made of weights and constants: every reader gets its own copy.
  bool costly = false;  // It is worth a region by itself.
  int formulas = 0;     // How many passes over float tensors it makes.
};

// Nodes that must stay with TensorFlow although they can be lowered, each with the reason.
using Bars = std::map<int, std::string>;

class Survey {
 public:
  Survey(const Facts& facts, const Request& request, const Bars& bars);

  // Each after those that it reads, loops' back edges aside.
  const std::vector<Entry>& entries() const { return entries_; }
  int EntryOf(int node) const { return entry_of_[node]; }

  // Why we cannot run the node. Empty if we can.
  const std::string& ReasonFor(int node) const { return reasons_[node]; }

  // Whether the node calls a grouped convolution that Keras gave to XLA and that we can run.
  // Without its mark the call is optimised as a graph of its own, and we meet the convolution
  // there.
  bool Reclaims(int node) const { return reclaimed_.contains(node); }
  bool ReclaimsAny() const { return !reclaimed_.empty(); }

  // Its symbols mean something only to the survey.
  const graph::Type& TypeOf(graph::Port port);
  bool IsList(graph::Port port);

 private:
  void Visit(graph::Unit unit);
  void TryToLower(Entry& entry);
  bool OnlyRelaysStockNodes(const graph::StockNode& node) const;
  bool CanReclaim(int id);
  void DecideSharing(Entry& entry);
  graph::Type Describe(graph::Port port);
  graph::Type AskTensorFlow(graph::Port port);

  const Facts& facts_;
  const graph::StockGraph& graph_;
  const Request& request_;
  const Bars& bars_;
  graph::Builder builder_;
  Lowering lowering_;
  std::vector<Entry> entries_;
  std::vector<int> entry_of_;
  std::vector<int> ancestry_;  // Of shared nodes.
  std::vector<std::string> reasons_;
  std::map<int, graph::Type> fed_types_;
  std::set<int> reclaimed_;
};

}  // namespace zentf::rewrites
