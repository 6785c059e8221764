// Lowers the whole graph once, to learn which parts we can run and the type of every tensor.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensorflow_plugin/lowering/lowering.h"

namespace zentf::pass {

// A node, or a loop that we can run whole.
struct Entry {
  graphdef::Unit unit;
  std::vector<int> nodes;
  bool runnable = false;
  bool shared = false;  // Cheap and made of weights and constants: every reader gets its own copy.
  bool costly = false;  // It is worth a region by itself.
  int formulas = 0;     // How many passes over float tensors it makes.
};

// Nodes that must stay with TensorFlow although they can be lowered, each with the reason.
using Bars = std::map<int, Refusal>;

// For each node, why we cannot run it. None if we can.
using Reasons = std::vector<std::optional<Refusal>>;

class Survey {
 public:
  Survey(const lowering::Facts& facts, const lowering::Request& request, const Bars& bars);

  // Each after those that it reads, loops' back edges aside.
  const std::vector<Entry>& entries() const { return entries_; }
  int EntryOf(int node) const { return entry_of_[node]; }

  const Reasons& reasons() const { return reasons_; }

  // Whether the node calls a grouped convolution that Keras gave to XLA and that we can run.
  // Without its mark the call is optimised as a graph of its own, and we meet the convolution
  // there.
  bool Reclaims(int node) const { return reclaimed_.contains(node); }
  bool ReclaimsAny() const { return !reclaimed_.empty(); }

  // Its symbols mean something only to the survey.
  const ir::Type& TypeOf(graphdef::Port port);
  bool IsList(graphdef::Port port);

 private:
  void Visit(graphdef::Unit unit);
  void TryToLower(Entry& entry);
  bool OnlyRelaysStockNodes(const graphdef::StockNode& node) const;
  bool CanReclaim(int id);
  bool HasChannelsLast(const graphdef::StockNode& call);
  void DecideSharing(Entry& entry);
  ir::Type Describe(graphdef::Port port);
  ir::Type AskTensorFlow(graphdef::Port port);

  const lowering::Facts& facts_;
  const graphdef::StockGraph& graph_;
  const lowering::Request& request_;
  const Bars& bars_;
  ir::Builder builder_;
  lowering::Lowering lowering_;
  std::vector<Entry> entries_;
  std::vector<int> entry_of_;
  std::vector<int> ancestry_;  // Of shared nodes.
  Reasons reasons_;
  std::map<int, ir::Type> fed_types_;
  std::set<int> reclaimed_;
};

}  // namespace zentf::pass
