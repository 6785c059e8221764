#include "engine/ir/function.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "engine/ir/match.h"
#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// Each recipe for a weight is a copy of its ancestry, which must therefore be bounded.
constexpr int kMaxAncestry = 256;

// A table's rows are not cached, since holding it would make its next update copy it. That does not
// go for one that a weight spreads out, as a quantised layer's groups do its scales.
bool IsCacheable(const Node& node) {
  if (!Is(node, LayoutKind::kGather))
    return TraitsOf(*node.operation).reuse == schema::Reuse::kAcrossCalls;
  const Value table = node.inputs[0], indices = node.inputs[1];
  const std::optional<int> axis = AxisOf(node.inputs[2], table->rank());
  if (!axis || indices.node->origin != Origin::kWeights || indices->rank() != 1) return false;
  const Dim rows = table->dim(*axis), taken = indices->dim(0);
  return rows.is_constant() && taken.is_constant() && rows.offset <= taken.offset;
}

void Summarise(Node& node) {
  if (!node.operation) return;
  node.origin = IsCacheable(node) ? Origin::kConstants : Origin::kData;
  // Levels are worth caching even if a range is a constant.
  if (As<schema::FindLevels>(node)) node.origin = Origin::kWeights;
  node.height = node.ancestry = 1;
  for (const Value input : node.inputs) {
    node.origin = std::max(node.origin, input.node->origin);
    node.height = std::max(node.height, input.node->height + 1);
    node.ancestry = std::min(node.ancestry + input.node->ancestry, kMaxAncestry);
  }
  if (node.ancestry == kMaxAncestry) node.origin = Origin::kData;
  if (As<schema::Weights>(node)) node.height = 0;
}

// A loop might run no iteration. What fails only on shapes leaves it all the same, since the last
// version of a region, which moves nothing, has the last word on errors.
bool MayLeaveLoop(Function& function, const Node& node, bool speculates) {
  const schema::Traits traits = TraitsOf(*node.operation);
  if (traits.reuse == schema::Reuse::kNever) return false;
  if (traits.fails == schema::Fails::kOnShapes || (speculates && node.origin != Origin::kData) ||
      IsView(function, node))
    return true;
  const bool divides = Is(node, IntegerKind::kFloorDiv) || Is(node, IntegerKind::kFloorMod);
  return divides && IntegerOf(node.inputs[1]).value_or(0) != 0;
}

// The builder shares such nodes among all scopes.
bool IsShapeArithmetic(const Node& node) {
  const auto is_small = [](Value input) { return input->rank() == 0 || input->elements; };
  return As<schema::Shape>(node) || As<schema::Cast>(node) ||
         std::all_of(node.inputs.begin(), node.inputs.end(), is_small);
}

void EraseUser(Value value, Node* user) {
  std::vector<Node*>& users = value->users;
  *std::find(users.rbegin(), users.rend(), user) = users.back();
  users.pop_back();
}

bool IsUnused(const Node& node) {
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [](const Output& output) { return output.users.empty(); });
}

}  // namespace

Scope* Node::ScopeOfInput(size_t index) const {
  if (bodies.size() == 2 && index > 0) return bodies[index > outputs.size() ? 1 : 0];
  return bodies.size() == 1 && index >= outputs.size() ? bodies[0] : scope;
}

Function::Function() : scopes_(1), scope_(top()) {}

Node& Function::Create(std::optional<schema::Operation> operation, Values inputs) {
  Node& node = nodes_.emplace_back();
  node.id = static_cast<int>(nodes_.size());
  node.operation = std::move(operation);
  node.name = name_;
  node.inputs = std::move(inputs);
  node.scope = top();
  Attach(node);
  for (const Value input : node.inputs) {
    if (input.node->scope->depth > node.scope->depth) node.scope = input.node->scope;
  }
  Summarise(node);
  return node;
}

void Function::SetTypes(Node& node, const std::vector<Type>& types) {
  node.outputs.resize(types.size());
  for (size_t port = 0; port < types.size(); ++port) {
    Type& type = node.outputs[port];
    type = types[port];
    for (int axis = 0; axis < type.rank(); ++axis) {
      Dim& dim = (*type.shape)[axis];
      if (!dim.known || (dim.is_constant() && dim.offset < 0)) {
        dim = symbols_.Axis(&node, static_cast<int>(port), axis);
        node.owns_dims = true;
      }
      symbols_.NoteSize(dim);
    }
  }
  if (scope_->depth <= node.scope->depth || !node.operation) return;
  const bool is_small = IsShapeArithmetic(node);
  if (!(speculates_ || is_small) || !MayLeaveLoop(*this, node, speculates_)) node.scope = scope_;
  if (is_small || node.origin != Origin::kData) return;
  for (Scope* scope = scope_; scope->depth > node.scope->depth; scope = scope->parent) {
    if (scope->is_arm()) node.scope = scope;
  }
}

Value Function::AddInput(const Type& type, Origin origin) {
  Node& node = Create(std::nullopt, {});
  node.origin = origin;
  SetTypes(node, {type});
  return node.output();
}

Value Function::Add(schema::Operation operation, Values inputs, int outputs) {
  Node& node = Create(std::move(operation), std::move(inputs));
  SetTypes(node, InferTypes(symbols_, node, outputs));
  return node.output();
}

Node& Function::AddLike(schema::Operation operation, Values inputs, const Values& outputs) {
  Node& node = Create(std::move(operation), std::move(inputs));
  std::vector<Type> types;
  for (const Value output : outputs) {
    types.push_back(output.node->outputs[output.port]);
    node.position = std::max(node.position, output.node->position);
  }
  SetTypes(node, types);
  return node;
}

Scope* Function::OpenLoop(const std::vector<Type>& state) {
  Node& node = Create(std::nullopt, {});
  node.scope = &scopes_.emplace_back(Scope{scope_, scope_->depth + 1, &node});
  SetTypes(node, state);
  return node.scope;
}

Node& Function::CloseLoop(Scope* body, Values inputs, const std::vector<Type>& state) {
  Node& node = Create(schema::Loop{}, std::move(inputs));
  node.scope = body->parent;
  node.bodies = {body};
  node.origin = Origin::kData;
  SetTypes(node, state);
  return node;
}

Node& Function::CloseBranch(Value condition, std::vector<Scope*> arms, const Values& if_false,
                            const Values& if_true) {
  Values inputs = {condition};
  for (const Values* results : {&if_false, &if_true})
    inputs.insert(inputs.end(), results->begin(), results->end());
  Node& node = Create(schema::Branch{}, std::move(inputs));
  node.scope = arms[0]->parent;
  node.bodies = std::move(arms);
  SetTypes(node, InferTypes(symbols_, node, static_cast<int>(if_true.size())));
  return node;
}

int Function::AddState(Node& loop, Value first, Value next) {
  const auto port = static_cast<int>(loop.outputs.size());
  loop.inputs.insert(loop.inputs.begin() + port, first);
  loop.inputs.push_back(next);
  for (const Value input : {first, next}) {
    if (!input.node->attached) Attach(*input.node);
    input->users.push_back(&loop);
  }
  const Output output = {{first->dtype, first->shape}, {}, {}};
  loop.outputs.push_back(output);
  loop.bodies[0]->state->outputs.push_back(output);
  return port;
}

void Function::RetireState(Node& loop, int port, Value inside, Value after) {
  const DType dtype = inside->dtype;
  const Value nothing = Add(schema::Constant{dtype, {0}, {}}, {});
  SetInput(loop, port, nothing);
  SetInput(loop, loop.outputs.size() + 1 + port, nothing);
  Replace(loop.bodies[0]->state->output(port), inside);
  Replace(loop.output(port), after);
}

void Function::SetResults(Values results) { results_ = &Create(std::nullopt, std::move(results)); }

Value Function::Current(Value value) {
  while (value->replacement) value = value->replacement;
  return value;
}

// A rule may build on a node that had been dropped, which brings it back.
void Function::Attach(Node& node) {
  node.attached = true;
  for (std::vector<Node*> pending = {&node}; !pending.empty();) {
    Node* user = pending.back();
    pending.pop_back();
    for (Value& input : user->inputs) {
      input = Current(input);
      input->users.push_back(user);
      if (!std::exchange(input.node->attached, true)) pending.push_back(input.node);
    }
  }
}

void Function::Release(Node& node, Node* heir) {
  for (std::vector<Node*> pending = {&node}; !pending.empty();) {
    Node* unused = pending.back();
    pending.pop_back();
    if (!unused->attached || !IsUnused(*unused)) continue;
    unused->attached = false;
    unused->absorbed_by = heir;
    for (const Value input : unused->inputs) {
      EraseUser(input, unused);
      pending.push_back(input.node);
    }
  }
}

void Function::Replace(Value old, Value replacement) {
  replacement = Current(replacement);
  if (old == replacement) return;
  if (!replacement.node->attached) Attach(*replacement.node);
  for (Node* user : std::exchange(old->users, {})) {
    *std::find(user->inputs.begin(), user->inputs.end(), old) = replacement;
    replacement->users.push_back(user);
  }
  old->replacement = replacement;
  Release(*old.node, replacement.node);
  ++replacements_;
}

void Function::SetInput(Node& node, size_t index, Value input) {
  const Value old = std::exchange(node.inputs[index], input);
  if (!input.node->attached) Attach(*input.node);
  input->users.push_back(&node);
  EraseUser(old, &node);
  Release(*old.node, input.node);
}

std::vector<Node*> Function::Sweep() {
  for (Node& node : nodes_) {
    node.attached = false;
    for (Output& output : node.outputs) output.users.clear();
  }
  std::vector<Node*> order = PostOrder(results(), [](const Node&) { return false; });
  order.push_back(results_);
  int position = 0;
  for (Node* node : order) {
    node->attached = true;
    node->position = ++position;
    Summarise(*node);
    for (const Value input : node->inputs) input->users.push_back(node);
  }
  order.pop_back();
  return order;
}

std::vector<Node*> Function::PostOrder(const Values& roots, FunctionRef<bool(const Node&)> stop) {
  const int entered = ++visits_;
  const int left = ++visits_;
  std::vector<Node*> order;
  std::vector<std::pair<Node*, bool>> stack;  // With whether its inputs are done.
  const auto push = [&](const Values& values) {
    const auto first = static_cast<ptrdiff_t>(stack.size());
    for (auto value = values.rbegin(); value != values.rend(); ++value) {
      if (value->node->visit == entered) throw std::logic_error("A rewrite made a cycle");
      if (value->node->visit != left && !stop(*value->node)) stack.emplace_back(value->node, false);
    }
    const auto lower = [](const auto& a, const auto& b) {
      return std::pair(a.first->height, b.first->id) < std::pair(b.first->height, a.first->id);
    };
    std::sort(stack.begin() + first, stack.end(), lower);
  };
  for (push(roots); !stack.empty();) {
    const auto [node, done] = stack.back();
    stack.pop_back();
    if (done) {
      node->visit = left;
      order.push_back(node);
    } else if (node->visit != left) {
      node->visit = entered;
      stack.emplace_back(node, true);
      push(node->inputs);
    }
  }
  return order;
}

}  // namespace zentf::ir
