#include "engine/ir/schedule.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "engine/ir/match.h"

namespace zentf::ir {
namespace {

bool Overwrites(const Node* node) {
  return As<schema::Update>(*node) || As<schema::Scatter>(*node);
}

bool MayShareMemory(const Node& node) {
  return As<schema::Layout>(node) || As<schema::Squeeze>(node) || As<schema::Unpack>(node) ||
         As<schema::StridedSlice>(node) || As<schema::DynamicSlice>(node) ||
         As<schema::Bitcast>(node);
}

// The nodes that read `value` or a part of its memory.
std::unordered_set<Node*> ReadersOf(Value value) {
  std::unordered_set<Node*> readers;
  for (Values pending = {value}; !pending.empty();) {
    const Value shared = pending.back();
    pending.pop_back();
    for (Node* user : shared->users) {
      if (!readers.insert(user).second || !MayShareMemory(*user)) continue;
      for (int port = 0; port < std::ssize(user->outputs); ++port)
        pending.push_back(user->output(port));
    }
  }
  return readers;
}

std::vector<Node*> AssertionsFirst(Function& function, const std::vector<Node*>& order) {
  std::vector<Node*> assertions;
  std::unordered_set<const Scope*> asserting;
  const auto asserts = [&](const Scope* scope) { return asserting.contains(scope); };
  for (Node* node : order) {
    if (!As<schema::Assert>(*node) && std::ranges::none_of(node->bodies, asserts)) continue;
    assertions.push_back(node);
    asserting.insert(node->scope);
  }
  if (assertions.empty()) return order;
  std::ranges::sort(assertions, {}, &Node::id);
  std::unordered_set<const Node*> left(order.begin(), order.end());
  std::vector<Node*> sorted;
  const auto place = [&](const std::vector<Node*>& nodes) {
    std::ranges::copy_if(nodes, std::back_inserter(sorted),
                         [&](const Node* node) { return left.erase(node) > 0; });
  };
  for (Node* assertion : assertions) {
    place(function.PostOrder({assertion->output()},
                             [&](const Node& node) { return !left.contains(&node); }));
  }
  place(order);
  return sorted;
}

// Where a reader needs the writer's result too, the writer goes first and has to copy.
std::vector<Node*> WritersLast(const std::vector<Node*>& order) {
  struct Waiting {
    int inputs = 0;
    int readers = 0;
    std::vector<size_t> users = {}, writers = {};
  };
  std::unordered_map<const Node*, size_t> places;
  for (const Node* node : order) places.emplace(node, places.size());
  std::vector<Waiting> all(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    for (const Value input : order[i]->inputs) {
      if (!places.contains(input.node)) continue;
      all[places[input.node]].users.push_back(i);
      ++all[i].inputs;
    }
    if (!Overwrites(order[i])) continue;
    for (const Node* reader : ReadersOf(order[i]->inputs[0])) {
      if (reader == order[i] || !places.contains(reader)) continue;
      all[places[reader]].writers.push_back(i);
      ++all[i].readers;
    }
  }

  std::set<std::pair<bool, size_t>> runnable;  // With whether it would rather wait.
  const auto offer = [&](size_t i) { runnable.emplace(all[i].readers > 0, i); };
  for (size_t i = 0; i < order.size(); ++i) {
    if (all[i].inputs == 0) offer(i);
  }
  std::vector<Node*> sorted;
  while (!runnable.empty()) {
    const size_t i = runnable.extract(runnable.begin()).value().second;
    sorted.push_back(order[i]);
    for (const size_t writer : all[i].writers) {
      if (--all[writer].readers == 0 && runnable.erase({true, writer}) > 0) offer(writer);
    }
    for (const size_t user : all[i].users) {
      if (--all[user].inputs == 0) offer(user);
    }
  }
  return sorted;
}

}  // namespace

std::vector<Node*> NodesWithin(Function& function, const Scope* scope, const Values& results) {
  return function.PostOrder(results,
                            [&](const Node& node) { return node.scope->depth < scope->depth; });
}

std::vector<Node*> Schedule(Function& function, const Scope* scope, const Values& results) {
  const std::vector<Node*> order = AssertionsFirst(function, NodesWithin(function, scope, results));
  return std::ranges::any_of(order, Overwrites) ? WritersLast(order) : order;
}

}  // namespace zentf::ir
