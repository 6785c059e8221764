// Sizes are symbols, so the batch can be followed by its size: a tensor that is made from the
// examples must have just one axis whose size depends on theirs. That alone rules out reducing,
// slicing or concatenating across examples. Each operation says whether it mixes them and keeps the
// size.
#include "engine/compiler/batching.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/ir/match.h"
#include "engine/ir/ops.h"

namespace zentf::compiler {
namespace {

using namespace ir;

// A larger layer in a loop does not stay in a core's L2, and is read at each iteration.
constexpr double kMostCachedWeights = 256 << 10;

// Guesses for what is not known until the call.
constexpr double kTypicalSize = 16;
constexpr double kTypicalIterations = 32;

class Analysis {
 public:
  explicit Analysis(Function& function) : function_(function), symbols_(function.symbols()) {}

  Batching Run() {
    Batching batching;
    for (Node& node : function_.nodes()) {
      if (As<schema::Loop>(node)) loops_[node.bodies[0]->state] = &node;
      const bool is_input = !node.operation && node.inputs.empty() && node.scope->depth == 0;
      if (is_input && node.origin == Origin::kData && DeclareBatch(node.output(), 0)) {
        batching.inputs.insert(node.output());
        roles_[node.output()] = {Role::kExamples, 0};
      }
    }
    for (Node& node : function_.nodes()) {
      for (int port = 0; port < std::ssize(node.outputs); ++port) Classify(node.output(port));
      CountWork(node);
    }
    const auto joins = [&](Value result) {
      return roles_[result] == Role{Role::kExamples, 0} && IsBatchSize(result->dim(0));
    };
    const Values& results = function_.results();
    if (products_ == 0 || !std::all_of(results.begin(), results.end(), joins)) return {};
    const auto whole = [](double count) -> int64_t { return std::llround(std::min(count, 1e18)); };
    batching.work = {whole(products_), whole(outputs_), whole(weights_), whole(layers_)};
    return batching;
  }

 private:
  // Takes a size that is only known from the tensor itself to be the number of examples.
  bool DeclareBatch(Value value, int axis) {
    const Dim dim = value->dim(axis);
    if (!dim.known || dim.factor != 1 || dim.offset != 0 || dim.symbols[1] != 0) return false;
    const Symbol& symbol = symbols_[dim.symbols[0]];
    if (symbol.kind != Symbol::Kind::kAxis || symbol.node != value.node) return IsBatchSize(dim);
    batch_symbols_.insert(dim.symbols[0]);
    return true;
  }

  // The power to which a size holds the number of examples: 0, 1, or more for anything else.
  int Degree(const Dim& dim) {
    int degree = dim.known ? 0 : 2;
    for (const int32_t id : dim.symbols) degree += id != 0 ? Degree(id) : 0;
    return degree > 0 && dim.offset != 0 ? 2 : degree;
  }

  int Degree(int32_t id) {
    const Symbol& symbol = symbols_[id];
    if (symbol.kind == Symbol::Kind::kAxis) {
      if (batch_symbols_.contains(id)) return 1;
      return entangled_.contains(symbol.node->output(symbol.port)) ? 2 : 0;
    }
    if (const auto known = degrees_.find(id); known != degrees_.end()) return known->second;
    std::set<int> degrees;
    for (const Dim& operand : symbol.operands) degrees.insert(Degree(operand));
    const bool kept = degrees == std::set{0} ||
                      (degrees == std::set{1} && symbol.kind == Symbol::Kind::kBroadcast);
    return degrees_[id] = kept ? *degrees.begin() : 2;
  }

  bool IsBatchSize(const Dim& dim) {
    if (Degree(dim) != 1 || dim.factor != 1 || dim.symbols[1] != 0) return false;
    const std::vector<Dim>& operands = symbols_[dim.symbols[0]].operands;
    return std::all_of(operands.begin(), operands.end(), [&](Dim one) { return IsBatchSize(one); });
  }

  // What the shape allows: no axis that depends on the batch, or one that is a multiple of it.
  Role RoleByShape(Value value) {
    Role role = {Role::kShared};
    for (int axis = 0; axis < value->rank(); ++axis) {
      const int degree = Degree(value->dim(axis));
      if (degree > 1 || (degree == 1 && role.kind != Role::kShared)) return {};
      if (degree == 1) role = {Role::kExamples, axis};
    }
    return role;
  }

  void Classify(Value value) {
    const Role role = RoleOf(value);
    const bool is_tensor = value->dtype != DType::kList && role.kind != Role::kSizes;
    roles_[value] = is_tensor && RoleByShape(value) != role ? Role() : role;
    if (roles_[value].kind == Role::kEntangled) entangled_.insert(value);
  }

  Role RoleOf(Value value) {
    Node& node = *value.node;
    if (const auto& elements = value->elements) {
      const auto follows_batch = [&](const Dim& dim) { return dim.known && Degree(dim) > 0; };
      const bool sizes = std::any_of(elements->begin(), elements->end(), follows_batch);
      // An input would tell every shard the sizes of the whole batch.
      if (sizes && !node.operation) return {};
      if (std::count(elements->begin(), elements->end(), Dim::Unknown()) == 0) {
        return {sizes ? Role::kSizes : Role::kShared};
      }
    }
    if (As<schema::Loop>(node)) return Adopt(value, RoleAfterLoop(node, value.port));
    if (const auto loop = loops_.find(&node); loop != loops_.end()) {
      return Adopt(value, roles_[loop->second->inputs[value.port]]);
    }
    if (!node.operation) return roles_.contains(value) ? roles_[value] : Role{Role::kShared};
    if (const auto* list = As<schema::List>(node))
      return Adopt(value, RoleOfList(node, list->kind));
    // It would run once for each shard.
    if (TraitsOf(*node.operation).reuse == schema::Reuse::kNever) return {};
    const auto shared = [&](Value input) { return roles_[input].kind == Role::kShared; };
    if (std::all_of(node.inputs.begin(), node.inputs.end(), shared)) return {Role::kShared};
    const Role role = RoleByShape(value);
    return role.kind == Role::kExamples && KeepsExamplesApart(value, role.axis) ? role : Role();
  }

  // Shapes are not followed through lists and loops, so there the role tells of the shape.
  Role Adopt(Value value, Role role) {
    if (role.kind == Role::kExamples && value->dtype != DType::kList) {
      if (!DeclareBatch(value, role.axis)) return {};
    }
    return role.kind == Role::kSizes ? Role() : role;
  }

  Role RoleAfterLoop(Node& loop, int port) {
    const LoopOperands operands = LoopOperandsOf(loop);
    if (roles_[operands.condition].kind != Role::kShared) return {};
    for (size_t i = 0; i < operands.next.size(); ++i) {
      const Value state = loop.bodies[0]->state->output(static_cast<int>(i));
      const Role next = roles_[operands.next[i]];
      // A list is empty only at first, so what is added must be like what it holds later.
      const auto fills_alike = [&](Node* user) {
        return Is(*user, ListKind::kSetItem) && roles_[user->output()] == next;
      };
      const bool kept = roles_[state].kind == Role::kEmptyList
                            ? std::all_of(state->users.begin(), state->users.end(), fills_alike)
                            : roles_[state] == next;
      if (!kept) return {};
    }
    return roles_[operands.next[port]];
  }

  Role RoleOfList(const Node& node, ListKind kind) {
    Role role = roles_[node.inputs[0]];
    const bool examples = role.kind == Role::kExamples;
    // The count or the index; the other inputs only describe the items' shape.
    if (kind != ListKind::kFromTensor && kind != ListKind::kStack &&
        roles_[node.inputs[1]].kind != Role::kShared) {
      return {};
    }
    if (kind == ListKind::kReserve) return {Role::kEmptyList};
    if (kind == ListKind::kSetItem) {
      const Value item = node.inputs[2];
      const Role added = roles_[item];
      if (added.kind == Role::kExamples && !IsBatchSize(item->dim(added.axis))) return {};
      return role.kind == Role::kEmptyList || role == added ? added : Role();
    }
    if (!examples) return role.kind == Role::kShared ? role : Role();
    if (kind == ListKind::kFromTensor && !IsBatchSize(node.inputs[0]->dim(role.axis))) return {};
    role.axis += kind == ListKind::kFromTensor ? -1 : kind == ListKind::kStack ? 1 : 0;
    return role.axis >= 0 ? role : Role();
  }

  // For a value whose shape has the examples along `axis`.
  bool KeepsExamplesApart(Value value, int axis) {
    const Node& node = *value.node;
    // A size that the node is first to know might depend on the examples. Those of a slice that
    // keeps all the examples follow from its bounds and the other axes.
    if (node.owns_dims && !As<schema::StridedSlice>(node)) return false;
    const auto is_batch_size = [&](const Dim& dim) { return IsBatchSize(dim); };
    Batched batched = {symbols_, value, axis, {}, is_batch_size};
    for (const Value input : node.inputs) batched.roles.push_back(roles_[input]);
    return ir::KeepsExamplesApart(batched);
  }

  double TypicalCount(std::span<const Dim> dims) {
    double count = 1;
    for (const Dim& dim : dims) {
      count *=
          static_cast<double>(std::max<int64_t>(dim.is_constant() ? dim.offset : dim.factor, 1));
      if (!dim.is_constant() && Degree(dim) == 0) count *= kTypicalSize;
    }
    return count;
  }

  void CountWork(Node& node) {
    const int packed =
        node.operation ? TraitsOf(*node.operation).packed_input : schema::kPacksNothing;
    if (packed == schema::kPacksNothing) return;
    const Value result = node.output();
    const Value weights = node.inputs[packed];
    if (roles_[result].kind != Role::kExamples || roles_[weights].kind != Role::kShared ||
        !weights->shape) {
      return;
    }
    const double count = TypicalCount(*weights->shape);
    const double runs = node.scope->depth > 0 ? kTypicalIterations : 1;
    const double rows = runs * TypicalCount(std::span(*result->shape).first(result->rank() - 1));
    products_ += rows * count;
    outputs_ += runs * TypicalCount(*result->shape);
    weights_ += count > kMostCachedWeights ? runs * count : count;
    layers_ += runs;
  }

  Function& function_;
  Symbols& symbols_;
  std::set<int32_t> batch_symbols_;
  std::set<Value> entangled_;  // A size that one of these is first to know may be anything.
  std::map<int32_t, int> degrees_;
  std::map<const Node*, Node*> loops_;  // By their states.
  std::map<Value, Role> roles_;
  double products_ = 0, outputs_ = 0, weights_ = 0, layers_ = 0;  // See schema::LayerWork.
};

}  // namespace

Batching FindBatching(Function& function) { return Analysis(function).Run(); }

}  // namespace zentf::compiler
