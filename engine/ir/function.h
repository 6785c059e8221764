// A graph as pure dataflow, which is what the rewrites work on. The front end has settled devices,
// control edges and fetches, so all that a rule has to respect is who
// else reads a value.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/base/settings.h"
#include "engine/ir/symbols.h"
#include "engine/schema/program.h"

namespace zentf::ir {

struct Type {
  DType dtype = DType::kFloat;
  std::optional<Shape> shape = {};                // None if the rank is unknown.
  std::optional<std::vector<Dim>> elements = {};  // Of a small integer tensor. Some may be unknown.

  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }
  // Counts from the end if `axis` is negative. Unknown if there is no such axis.
  Dim dim(int64_t axis) const {
    if (axis < 0) axis += rank();
    return axis >= 0 && axis < rank() ? (*shape)[axis] : Dim::Unknown();
  }
};

struct Output;

// An output of a node, or null.
struct Value {
  Node* node = nullptr;
  int port = 0;

  explicit operator bool() const { return node != nullptr; }
  Output* operator->() const;
  bool operator==(const Value&) const = default;
  bool operator<(const Value& other) const;  // By age, so that no result depends on addresses.
};

using Values = std::vector<Value>;

struct Output : Type {
  std::vector<Node*> users;  // Once for each input that reads it.
  Value replacement;
};

// The top level, the inside of a loop or an arm of a branch. A node lies in the innermost loop
// whose state it depends on, so whatever is invariant is outside the loop from the start. Work on
// data never leaves an arm.
struct Scope {
  Scope* parent = nullptr;
  int depth = 0;
  Node* state = nullptr;  // That of an arm has no outputs.

  bool is_arm() const;
  bool IsWithin(const Scope* other) const {
    return this == other || (parent != nullptr && parent->IsWithin(other));
  }
};

// What a value depends on.
enum class Origin : uint8_t { kConstants, kWeights, kData };

struct Node {
  std::optional<schema::Operation> operation;  // None for inputs, a loop's state and the results.
  std::string_view name;                       // Of the user's node.
  Values inputs;                               // For those of a loop or a branch, see below.
  std::vector<Output> outputs;
  Scope* scope = nullptr;
  std::vector<Scope*> bodies;  // A loop's one, or a branch's two.
  Origin origin = Origin::kData;
  bool owns_dims = false;       // Some size is known only from this node's output.
  Node* absorbed_by = nullptr;  // What does this node's work, once it has been replaced.

  int id = 0;
  int position = 0;  // In the order of the last sweep.
  int height = 0;    // The longest path from an input.
  int ancestry = 0;  // Bounds the nodes that it is derived from, unless it is data.
  int visit = 0;
  bool attached = false;  // It is among the users of its inputs.

  Value output(int port = 0) { return {this, port}; }
  Scope* ScopeOfInput(size_t index) const;
};

struct LoopOperands {
  std::span<const Value> first;  // The state before the first iteration.
  Value condition;
  std::span<const Value> next;  // The state after an iteration.
};

inline LoopOperands LoopOperandsOf(const Node& loop) {
  const std::span inputs = loop.inputs;
  const size_t count = inputs.size() / 2;
  return {inputs.first(count), inputs[count], inputs.last(count)};
}

struct BranchOperands {
  Value condition;
  std::span<const Value> if_false;  // The results of each arm.
  std::span<const Value> if_true;
};

inline BranchOperands BranchOperandsOf(const Node& branch) {
  const std::span inputs = branch.inputs;
  const size_t count = inputs.size() / 2;
  return {inputs[0], inputs.subspan(1, count), inputs.last(count)};
}

inline bool Scope::is_arm() const { return state != nullptr && state->outputs.empty(); }

inline Output* Value::operator->() const { return &node->outputs[port]; }
inline bool Value::operator<(const Value& other) const {
  return node != other.node ? node->id < other.node->id : port < other.port;
}

class Function {
 public:
  Function();
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  Symbols& symbols() { return symbols_; }
  std::deque<Node>& nodes() { return nodes_; }  // Dead ones too.
  Scope* top() { return &scopes_.front(); }

  // New nodes take this name, and stay in this scope if it is not safe to run them earlier.
  void SetContext(std::string_view name, Scope* scope) {
    name_ = name;
    scope_ = scope;
  }
  Scope* scope() const { return scope_; }

  // Which rules may run on it. There is one bit for each Feature.
  void Disable(uint32_t features) { disabled_ = features; }
  bool Enabled(Feature feature) const { return IsEnabled(feature, disabled_); }

  // How many times as fast as float32 the CPU multiplies bytes.
  void set_byte_speed_up(double factor) { byte_speed_up_ = factor; }
  double byte_speed_up() const { return byte_speed_up_; }

  // -0 + 0 is +0. TensorFlow drops such an addition regardless, and PyTorch does not.
  void KeepSignedZeros() { keeps_signed_zeros_ = true; }
  bool keeps_signed_zeros() const { return keeps_signed_zeros_; }

  // From now on nothing that could fail leaves its loop.
  void StopSpeculating() { speculates_ = false; }

  Value AddInput(const Type& type, Origin origin);
  // Infers the types of the outputs.
  Value Add(schema::Operation operation, Values inputs, int outputs = 1);
  // For fused operations, whose outputs stand for values that are there already.
  Node& AddLike(schema::Operation operation, Values inputs, const Values& outputs);
  Scope* OpenLoop(const std::vector<Type>& state);
  Node& CloseLoop(Scope* body, Values inputs, const std::vector<Type>& state);
  Scope* OpenArm() { return OpenLoop({}); }
  Node& CloseBranch(Value condition, std::vector<Scope*> arms, const Values& if_false,
                    const Values& if_true);

  // Gives a loop one more variable, which keeps the shape of `first`, and returns its port.
  int AddState(Node& loop, Value first, Value next);
  // Replaces a variable inside the loop and after it. Its port stays, but is not emitted.
  void RetireState(Node& loop, int port, Value inside, Value after);

  void SetResults(Values results);
  const Values& results() const { return results_->inputs; }

  // Moves every reader of `old` to `replacement`, and drops what that leaves unused.
  void Replace(Value old, Value replacement);
  void SetInput(Node& node, size_t index, Value input);
  // What `value` has been replaced by, or else itself.
  static Value Current(Value value);

  // The nodes that the results need, each after its inputs. Makes users and positions exact.
  std::vector<Node*> Sweep();

  // The nodes behind `roots`, each after its inputs, without those at which to `stop`. Long chains
  // come first, so that small operands are made just before they are read.
  std::vector<Node*> PostOrder(const Values& roots, FunctionRef<bool(const Node&)> stop);

  int replacements() const { return replacements_; }

 private:
  Node& Create(std::optional<schema::Operation> operation, Values inputs);
  void SetTypes(Node& node, const std::vector<Type>& types);
  void Attach(Node& node);
  void Release(Node& node, Node* heir);

  Symbols symbols_;
  std::deque<Node> nodes_;
  std::deque<Scope> scopes_;
  Node* results_ = nullptr;
  std::string_view name_;
  Scope* scope_ = nullptr;
  uint32_t disabled_ = 0;
  double byte_speed_up_ = 1;
  bool keeps_signed_zeros_ = false;
  bool speculates_ = true;
  int visits_ = 0;
  int replacements_ = 0;
};

}  // namespace zentf::ir
