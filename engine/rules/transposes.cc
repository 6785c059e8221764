// Moves transposes through the operations that work in any order of axes, so that they cancel.
//
// A channels-first model arrives with each convolution and pooling between two transposes:
//
//   Conv -> Transpose -> Add -> Relu -> Pad -> Transpose -> Conv
//
// The Add, the Relu and the Pad form a *component*: connected nodes that could all work on
// channels-last tensors just as well. If they did, the transposes on the component's border that
// undo that change would vanish, and every other tensor that crosses the border would need one. A
// component is changed as a whole, and only if fewer elements are transposed afterwards. Deciding
// node by node would go wrong at residual connections, where one tensor has two readers.
#include <algorithm>
#include <iterator>
#include <optional>
#include <set>

#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

constexpr size_t kMostComponentValues = 4096;  // Each transpose on the border explores them anew.
constexpr double kGuessedSize = 16;            // For one that is not known until the call.

// A transpose right after a convolution also keeps the arithmetic below it out of the epilogue.
constexpr double kCostAfterWindow = 1.25;

Axes Inverse(const Axes& axes) {
  Axes inverse(axes.size());
  for (int32_t i = 0; i < std::ssize(axes); ++i) inverse[axes[i]] = i;
  return inverse;
}

bool MovesWindow(const Node& node) {
  return As<schema::Conv>(node) || As<schema::ConvTranspose>(node) || As<schema::Pool>(node) ||
         As<schema::Resize>(node) || As<schema::Conv3D>(node) ||
         As<schema::ConvTranspose3D>(node) || As<schema::Pool3D>(node);
}

double CostAfter(Value value) { return MovesWindow(*value.node) ? kCostAfterWindow : 1; }

// Products and attention read a transposed operand in place, so moving its transpose gains nothing.
std::optional<Axes> CostlyPermutationOf(const Node& node) {
  const auto is_product = [](const Node* user) { return As<schema::MatMul>(*user) != nullptr; };
  const std::optional<Axes> axes = PermutationOf(node);
  return axes && !std::ranges::all_of(node.outputs[0].users, is_product) ? axes : std::nullopt;
}

Value FillValueOf(Value value) {
  const Value source = Repeated(value);
  return source && source->rank() == 0 ? source : Value();
}

// With leading axes of size 1, as broadcasting would add them.
Shape ShapeInRank(Value value, size_t rank) {
  Shape shape = *value->shape;
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// A component's gain takes such a transpose to be free. A new one would not merge with it if the
// model gave its permutation in another integer type than the builder does.
Value ExistingTranspose(Builder& builder, Value value, const Axes& axes) {
  if (PermutationOf(*value.node)) return {};  // The builder composes the two instead.
  for (Node* user : value->users) {
    if (user->scope == builder.scope() && user->inputs[0] == value && PermutationOf(*user) == axes)
      return user->output();
  }
  return {};
}

Value Transposed(Builder& builder, Value value, const Axes& axes) {
  if (value->rank() == 0) return value;
  if (const Value existing = ExistingTranspose(builder, value, axes)) return existing;
  const Shape shape = ShapeInRank(value, axes.size());
  const Value fill = FillValueOf(value);
  if (!fill) return builder.Transpose(builder.Reshape(value, shape), axes);
  Shape permuted;
  for (const int32_t axis : axes) permuted.push_back(shape[axis]);
  return builder.Apply(LayoutKind::kFill, {builder.Integers(permuted), fill});
}

// The elements that Transposed would move at each call.
double TransposingCost(Value value, const Axes& axes) {
  if (IsFixed(value) || FillValueOf(value)) return 0;
  const Shape shape = ShapeInRank(value, axes.size());
  Axes moved = axes;
  std::erase_if(moved, [&](int32_t axis) { return shape[axis] == 1; });
  double elements = std::ranges::is_sorted(moved) ? 0 : 1;
  for (const Dim& dim : shape)
    elements *= dim.is_constant() ? static_cast<double>(dim.offset) : kGuessedSize;
  return elements;
}

// A node as it would be if its tensors were transposed by `axes`.
struct Permuted {
  schema::Operation operation;
  Values inputs;                // Its parameters are changed already, and its tensors not yet.
  std::vector<size_t> tensors;  // Their places among the inputs.
};

class Permuter {
 public:
  Permuter(Builder& builder, const Node& node, const Axes& axes)
      : builder_(builder),
        node_(node),
        axes_(axes),
        rank_(static_cast<int>(axes.size())),
        result_{*node.operation, node.inputs, {0}} {}

  std::optional<Permuted> Run() {
    const auto fits = [&](size_t index) {
      const int rank = node_.inputs[index]->rank();
      return rank == rank_ || (IsElementwise() && rank >= 0 && rank < rank_);
    };
    if (node_.owns_dims || !Rewrite() || !std::ranges::all_of(result_.tensors, fits))
      return std::nullopt;
    return result_;
  }

 private:
  bool IsElementwise() const {
    const auto* integer = As<schema::Integer>(node_);
    return (OpcodeOf(node_) && !Is(node_, Opcode::kBiasAdd)) || As<schema::Cast>(node_) ||
           (integer && integer->IsElementwise());
  }

  bool Rewrite() {
    const size_t count = node_.inputs.size();
    if (IsElementwise()) return TensorsAreFirst(count) && node_.outputs[0].rank() == rank_;
    if (const auto* fake = As<schema::FakeQuant>(node_)) return !fake->quantisation.per_channel;
    if (Is(node_, LayoutKind::kConcat)) return TensorsAreFirst(count - 1) && MoveAxis(count - 1);
    if (Is(node_, LayoutKind::kSplitV)) return MoveAxis(2);
    if (Is(node_, LayoutKind::kSplit)) return result_.tensors = {1}, MoveAxis(0);
    if (Is(node_, LayoutKind::kPad)) return Reorder(1, 2);
    if (Is(node_, LayoutKind::kSlice)) return Reorder(1, 1) && Reorder(2, 1);
    if (Is(node_, LayoutKind::kTile)) return Reorder(1, 1);
    if (auto* slice = std::get_if<schema::StridedSlice>(&result_.operation)) return Rewrite(*slice);
    auto* reduce = std::get_if<schema::Reduce>(&result_.operation);
    return reduce && Rewrite(*reduce);
  }

  bool TensorsAreFirst(size_t count) {
    while (result_.tensors.size() < count) result_.tensors.push_back(result_.tensors.size());
    return true;
  }

  bool MoveAxis(size_t index) {
    Value& input = result_.inputs[index];
    const std::optional<int> axis = AxisOf(input, rank_);
    if (axis) input = builder_.Integer(Inverse(axes_)[*axis], input->dtype);
    return axis.has_value();
  }

  // For an input with `width` numbers for each axis. `missing` stands in for the last axes'.
  bool Reorder(size_t index, int width, std::optional<int64_t> missing = std::nullopt) {
    Value& input = result_.inputs[index];
    std::optional<std::vector<int64_t>> numbers = IntegersOf(input);
    if (!numbers || input->rank() != width) return false;
    if (missing && std::ssize(*numbers) < rank_) numbers->resize(rank_, *missing);
    if (std::ssize(*numbers) != int64_t{rank_} * width) return false;
    std::vector<Dim> reordered;
    for (const int64_t axis : axes_) {
      const auto first = numbers->begin() + axis * width;
      reordered.insert(reordered.end(), first, first + width);
    }
    input = builder_.Integers(reordered, input->dtype);
    if (width > 1) input = builder_.Canonical(builder_.Reshape(input, {rank_, width}));
    return true;
  }

  bool Rewrite(schema::StridedSlice& slice) {
    const Dim named = node_.inputs[1]->dim(0);
    if ((slice.ellipsis_mask | slice.new_axis_mask | slice.shrink_axis_mask) != 0 ||
        !Reorder(1, 1, 0) || !Reorder(2, 1, 0) || !Reorder(3, 1, 1)) {
      return false;
    }
    for (int64_t* mask : {&slice.begin_mask, &slice.end_mask}) {
      const int64_t open = std::exchange(*mask, 0) | ~int64_t{0} << named.offset;
      for (int i = 0; i < rank_; ++i) *mask |= (open >> axes_[i] & 1) << i;
    }
    return true;
  }

  // The reduced axes must stay adjacent. If they are dropped, the others must keep their order, and
  // the result is then the same as before.
  bool Rewrite(schema::Reduce& reduce) const {
    const int first = reduce.first_axis + (reduce.first_axis < 0 ? rank_ : 0);
    if (first < 0 || first + reduce.axes > rank_) return false;
    const auto is_reduced = [&](int32_t axis) {
      return axis >= first && axis < first + reduce.axes;
    };
    const auto start = std::ranges::find_if(axes_, is_reduced);
    reduce.first_axis = static_cast<int32_t>(start - axes_.end());
    Axes kept = axes_;
    std::erase_if(kept, is_reduced);
    return std::all_of(start, start + reduce.axes, is_reduced) &&
           (reduce.keep_dims || std::ranges::is_sorted(kept));
  }

  Builder& builder_;
  const Node& node_;
  const Axes& axes_;
  const int rank_;
  Permuted result_;
};

class Component {
 public:
  // That of `seed`, for a change to the order `axes`.
  Component(Builder& builder, Value seed, Axes axes) : builder_(builder), axes_(std::move(axes)) {
    Reach(seed);
    while (!pending_.empty() && values_.size() < kMostComponentValues) {
      const Value value = pending_.back();
      pending_.pop_back();
      Join(*value.node);
      // Copied, since trying a node may add users to a constant.
      for (Node* user : std::vector(value->users)) Join(*user);
    }
  }

  // In elements that need no longer be transposed.
  double Gain() const {
    double gain = 0;
    for (const Value value : values_) {
      gain += TransposingCost(value, axes_) *
              (Has(value.node) ? GainForResult(value) : GainForOperand(value));
    }
    return members_.empty() || !pending_.empty() ? 0 : gain;
  }

  // Each node gets a transpose on either side. Those between two members cancel as they are built.
  void Permute() {
    std::ranges::sort(members_, {}, [](const auto& member) { return member.first->position; });
    std::vector<Node*> transposed_readers;
    for (const auto& [node, permuted] : members_) {
      for (const Output& output : node->outputs) {
        std::ranges::copy_if(output.users, std::back_inserter(transposed_readers),
                             [](const Node* user) { return PermutationOf(*user).has_value(); });
      }
    }
    for (auto& [node, permuted] : members_) {
      builder_.SetContext(node->name, node->scope);
      for (const size_t index : permuted.tensors)
        permuted.inputs[index] = Transposed(builder_, node->inputs[index], axes_);
      const auto outputs = static_cast<int>(node->outputs.size());
      Node& twin = *builder_.Add(permuted.operation, permuted.inputs, outputs).node;
      for (int port = 0; port < outputs; ++port) {
        const Value result = twin.output(port);
        builder_.Replace(node->output(port),
                         HasAllAxes(result) ? builder_.Transpose(result, Inverse(axes_)) : result);
      }
    }
    // At once, since the next component would take a pair that cancels for work to be saved.
    for (Node* reader : transposed_readers) {
      if (!reader->attached) continue;
      builder_.SetContext(reader->name, reader->scope);
      builder_.Replace(reader->output(),
                       builder_.Transpose(reader->inputs[0], *PermutationOf(*reader)));
    }
  }

 private:
  bool Has(const Node* node) const { return joined_.contains(node); }
  bool HasAllAxes(Value value) const { return value->rank() == std::ssize(axes_); }

  void Reach(Value value) {
    if (IsFixed(value) || !values_.insert(value).second) return;
    if (HasAllAxes(value) && !FillValueOf(value)) pending_.push_back(value);
  }

  void Join(Node& node) {
    if (!node.operation || node.scope != builder_.scope() || !tried_.insert(&node).second) return;
    std::optional<Permuted> permuted = Permuter(builder_, node, axes_).Run();
    if (!permuted) return;
    joined_.insert(&node);
    for (const size_t index : permuted->tensors) Reach(node.inputs[index]);
    for (int port = 0; port < std::ssize(node.outputs); ++port) {
      if (HasAllAxes(node.output(port))) Reach(node.output(port));
    }
    members_.emplace_back(&node, std::move(*permuted));
  }

  bool IsReadTransposed(Value value) const {
    return std::ranges::any_of(
        value->users, [&](const Node* user) { return CostlyPermutationOf(*user) == axes_; });
  }

  // By a node that is neither a member nor a transpose, which would merge with a new one.
  bool IsReadAsItIs(Value value) const {
    return std::ranges::any_of(
        value->users, [&](const Node* user) { return !Has(user) && !CostlyPermutationOf(*user); });
  }

  // These two count the transposes of the value that go, less those that come.
  double GainForResult(Value value) const {
    return (IsReadTransposed(value) ? 1 : 0) - (IsReadAsItIs(value) ? 1 : 0);
  }
  double GainForOperand(Value value) const {
    const std::optional<Axes> made_by = PermutationOf(*value.node);
    if (!made_by || !HasAllAxes(value)) return IsReadTransposed(value) ? 0 : -CostAfter(value);
    const bool cancels = made_by == Inverse(axes_), stays = IsReadAsItIs(value);
    if (cancels && !stays) return CostAfter(value.node->inputs[0]);
    return !cancels && stays ? -1 : 0;
  }

  Builder& builder_;
  const Axes axes_;
  std::set<Value> values_;  // The members' tensors that change from call to call.
  Values pending_;
  std::set<const Node*> tried_, joined_;
  std::vector<std::pair<Node*, Permuted>> members_;
};

// View(Transpose(Conv)) -> Transpose(View(Conv)), if the view only drops axes of size 1
Value SqueezeBeforeTranspose(Builder& builder, Node& view) {
  const std::optional<Axes> kept = UnitViewAxes(builder, view);
  const std::optional<Axes> axes = kept ? PermutationOf(*view.inputs[0].node) : std::nullopt;
  if (!axes || kept->size() >= axes->size() || std::ranges::count(*kept, -1) > 0) return {};
  const Value source = view.inputs[0].node->inputs[0];
  if (!MovesWindow(*source.node) || !SoleUser(view.inputs[0])) return {};
  const Axes wanted = Compose(*axes, *kept);
  Axes in_order = wanted, permutation;
  std::ranges::sort(in_order);
  Shape shape;
  for (const int32_t axis : in_order) shape.push_back(source->dim(axis));
  for (const int32_t axis : wanted)
    permutation.push_back(
        static_cast<int32_t>(std::ranges::find(in_order, axis) - in_order.begin()));
  return builder.Transpose(builder.Reshape(source, shape), permutation);
}

// Conv(Transpose(View(x))) -> Conv(View(Transpose(x))), if the view only adds axes of size 1
Value ExpandAfterTranspose(Builder& builder, Node& transpose, const Axes& axes) {
  const Node& view = *transpose.inputs[0].node;
  const Node* reader = SoleUser(transpose.output());
  const std::optional<Axes> origins = UnitViewAxes(builder, view);
  if (!origins || !reader || !MovesWindow(*reader)) return {};
  Axes permutation = Compose(*origins, axes);
  if (std::erase(permutation, -1) == 0 || std::ssize(permutation) != view.inputs[0]->rank())
    return {};
  return builder.Reshape(builder.Transpose(view.inputs[0], permutation),
                         *transpose.outputs[0].shape);
}

}  // namespace

// A 1-D convolution runs on an image of one row. Its transposes go outside the views that add and
// drop that axis, where they meet those of the next layer.
Value TransposeInLowerRank(Builder& builder, Node& node) {
  const std::optional<Axes> axes = PermutationOf(node);
  return axes ? ExpandAfterTranspose(builder, node, *axes) : SqueezeBeforeTranspose(builder, node);
}

Value CancelTransposes(Builder& builder, Node& node) {
  const std::optional<Axes> axes = PermutationOf(node);
  if (!axes || IsFixed(node.output()) || node.inputs[0]->rank() != std::ssize(*axes)) return {};
  for (const auto& [seed, order] :
       {std::pair(node.output(), Inverse(*axes)), std::pair(node.inputs[0], *axes)}) {
    Component component(builder, seed, order);
    if (component.Gain() <= 0) continue;
    component.Permute();
    break;
  }
  return {};
}

}  // namespace zentf::rules
