#include "tensorflow_plugin/lowering/branches.h"

#include <algorithm>

#include "tensorflow_plugin/lowering/lowering.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// Code that walks programs recurses on their nesting, and goes over an arm once for each level.
constexpr int kMaxDepth = 12;

constexpr Reason kTangled = {Code::kControlFlow, "its branches are not well nested"};

}  // namespace

Value Checks::Take(Builder& builder, Scope* scope) {
  builder.SetContext({}, scope);
  const auto taken = checks_.extract(scope);
  if (taken.empty()) return builder.Scalar(1, DType::kBool);
  Value all;
  for (const Value check : taken.mapped())
    all = all ? builder.Apply(IntegerKind::kLogicalAnd, {all, check}) : check;
  return all;
}

Scope* Branches::ScopeOf(Port port) const {
  if (const auto found = switches_.find(port.node);
      found != switches_.end() && port.index != kControl) {
    Need(port.index < 2, kMalformed);
    return found->second->arms[port.index];
  }
  const auto found = scopes_.find(port.node);
  return found != scopes_.end() ? found->second : body_;
}

Scope* Branches::Place(std::span<const int> nodes) {
  if (conditionals_.empty()) return body_;
  Scope* innermost = body_;
  for (const int id : nodes) {
    for (const Port input : graph_[id].inputs) {
      Scope* scope = ScopeOf(input);
      if (scope->depth > innermost->depth) std::swap(scope, innermost);
      Need(innermost->IsWithin(scope), kTangled);
    }
  }
  for (const int id : nodes) scopes_[id] = innermost;
  return innermost;
}

void Branches::Split(int id, Value condition) {
  Scope* parent = ScopeOf({id, kControl});
  Need(condition->dtype == DType::kBool, kMalformed);
  Need(parent->depth < kMaxDepth, Code::kControlFlow, "its branches are nested too deeply");
  auto found = std::ranges::find_if(conditionals_, [&](const auto& each) {
    return each->condition == condition && each->arms[0]->parent == parent;
  });
  if (found == conditionals_.end()) {
    const std::string_view name = graph_[id].name;
    builder_.SetContext({}, parent);
    found = conditionals_.insert(
        found,
        std::make_unique<Conditional>(Conditional{
            condition, name.substr(0, name.rfind('/')), {builder_.OpenArm(), builder_.OpenArm()}}));
  }
  switches_[id] = found->get();
}

void Branches::Join(int id, Value first, Value second) {
  const StockNode& node = graph_[id];
  const Scope* arms[] = {ScopeOf(node.inputs[0]), ScopeOf(node.inputs[1])};
  const auto found = std::ranges::find_if(conditionals_, [&](const auto& each) {
    return std::ranges::is_permutation(each->arms, arms);
  });
  Need(found != conditionals_.end(), kTangled);
  Conditional& conditional = **found;
  Need(first->dtype == second->dtype &&
           (IsPlain(first->dtype) || first->dtype == DType::kList || first == second),
       Code::kType, "we do not handle the type of a branch's result");
  const bool swapped = arms[0] != conditional.arms[0];
  conditional.merges.push_back(id);
  conditional.results[swapped].push_back(first);
  conditional.results[!swapped].push_back(second);
  scopes_[id] = arms[0]->parent;
}

Branches::Conditional* Branches::InnermostOpen() const {
  Conditional* innermost = nullptr;
  for (const auto& each : conditionals_) {
    const bool open =
        !each->merges.empty() || checks_.AnyIn(each->arms[0]) || checks_.AnyIn(each->arms[1]);
    if (open && (!innermost || each->arms[0]->depth > innermost->arms[0]->depth))
      innermost = each.get();
  }
  return innermost;
}

std::map<int, Value> Branches::Close() {
  Conditional& conditional = *InnermostOpen();
  const auto [if_false, if_true] = conditional.arms;
  std::map<int, Value> values;
  std::vector<int> differing;
  Values results[2];
  for (size_t i = 0; i < conditional.merges.size(); ++i) {
    values[conditional.merges[i]] = conditional.results[0][i];
    if (conditional.results[0][i] == conditional.results[1][i]) continue;
    differing.push_back(conditional.merges[i]);
    for (const int arm : {0, 1}) results[arm].push_back(conditional.results[arm][i]);
  }
  conditional = {conditional.condition, conditional.name, {if_false, if_true}};
  const bool checks = checks_.AnyIn(if_false) || checks_.AnyIn(if_true);
  for (int arm = 0; checks && arm < 2; ++arm)
    results[arm].push_back(checks_.Take(builder_, conditional.arms[arm]));
  if (results[0].empty()) return values;

  builder_.SetContext(conditional.name, if_true->parent);
  Node& branch =
      builder_.CloseBranch(conditional.condition, {if_false, if_true}, results[0], results[1]);
  for (int port = 0; port < std::ssize(differing); ++port)
    values[differing[port]] = branch.output(port);
  if (checks) checks_.Add(branch.output(static_cast<int>(differing.size())));
  return values;
}

}  // namespace zentf::lowering
