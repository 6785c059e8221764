// A lowered tf.cond has no frame. Each Switch sends its tensor into one of two arms, whatever reads
// from an arm belongs to it, and each Merge gives the result of the arm that ran.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/ir/builder.h"
#include "tensorflow_plugin/graphdef/stock_graph.h"

namespace zentf::lowering {

// The assertions of each scope, which have to reach one of its results in order to be run.
class Checks {
 public:
  void Add(ir::Value check) { checks_[check.node->scope].push_back(check); }
  bool AnyIn(const ir::Scope* scope) const { return checks_.contains(scope); }

  // A true scalar that needs all of those which have not been taken yet.
  ir::Value Take(ir::Builder& builder, ir::Scope* scope);

 private:
  std::map<const ir::Scope*, ir::Values> checks_;
};

// The branches in one iteration of a loop. Throws Refusal where they are not well nested.
class Branches {
 public:
  Branches(const graphdef::StockGraph& graph, ir::Builder& builder, Checks& checks, ir::Scope* body)
      : graph_(graph), builder_(builder), checks_(checks), body_(body) {}

  // The innermost arm that these nodes read from, or else the body. They lie there from now on.
  ir::Scope* Place(std::span<const int> nodes);

  // For a Switch that has been placed.
  void Split(int id, ir::Value condition);

  // Its value comes from Close, so that all the Merges of a condition become one node.
  void Join(int id, ir::Value first, ir::Value second);

  // Ends the innermost branch that has Merges or assertions waiting, and gives each Merge's value.
  bool AnyOpen() const { return InnermostOpen() != nullptr; }
  std::map<int, ir::Value> Close();

 private:
  struct Conditional {
    ir::Value condition;
    std::string_view name;
    ir::Scope* arms[2] = {};  // If false, and if true.
    std::vector<int> merges = {};
    ir::Values results[2] = {};
  };

  ir::Scope* ScopeOf(graphdef::Port port) const;
  Conditional* InnermostOpen() const;

  const graphdef::StockGraph& graph_;
  ir::Builder& builder_;
  Checks& checks_;
  ir::Scope* const body_;
  std::map<int, ir::Scope*> scopes_;  // Of the nodes that lie in an arm.
  std::map<int, Conditional*> switches_;
  std::vector<std::unique_ptr<Conditional>> conditionals_;
};

}  // namespace zentf::lowering
