// What the pass must know of each operation beyond its traits. The answers are in ops/, a file for
// each family. There is no default: an operation without them does not link.
#pragma once

#include <optional>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/ir/match.h"
#include "engine/schema/operands.h"

namespace zentf::ir {

// Beyond this, the elements of an integer tensor are not followed.
inline constexpr int64_t kMaxFollowedElements = 64;

using Types = std::vector<Type>;
using MaybeShape = std::optional<Shape>;

// A node whose types are wanted. They hold if it succeeds. Where its inputs cannot be right, the
// shapes are left unknown and the kernel raises the error.
struct Site {
  Symbols& symbols;
  const Node& node;
  std::span<const Value> in;
  int outputs;

  // `shape`, broadcast with those of `others`.
  MaybeShape Broadcast(MaybeShape shape, std::span<const Value> others) const;

  // The float32 result of an operation whose epilogue reads the inputs from `first` on.
  Type Finished(MaybeShape shape, const Formula& epilogue, size_t first) const {
    return Finished(std::move(shape), in.subspan(first, EpilogueInputs(epilogue)));
  }

  Type Finished(MaybeShape shape, std::span<const Value> epilogue) const {
    return {DType::kFloat, Broadcast(std::move(shape), epilogue)};
  }

  // The shape that a vector stands for, without the elements that may be negative.
  MaybeShape SizesIn(Value sizes) const;

  // The value of a scalar, unless it may be negative.
  Dim CountIn(Value count) const {
    const bool known =
        count->rank() == 0 && count->elements && symbols.IsSize(count->elements->front());
    return known ? count->elements->front() : Dim::Unknown();
  }
};

// How a value in a shard relates to the same value in the whole batch.
struct Role {
  enum Kind : uint8_t {
    kEntangled,  // Not known.
    kShared,     // Equal.
    kSizes,      // Known integers, some of which depend on the number of examples.
    kExamples,   // A slice along `axis`, or a list of such.
    kEmptyList,
  };

  Kind kind = kEntangled;
  int axis = 0;

  bool operator==(const Role&) const = default;
};

// A value whose size along `axis` is a multiple of the number of examples, and along no other axis
// depends on it. That alone rules out reducing, slicing or concatenating across examples. What is
// left to ask is whether its node mixes them and keeps the size, as a cumulative sum would.
struct Batched {
  Symbols& symbols;
  Value value;
  int axis;
  std::vector<Role> roles;  // Of the node's inputs.
  FunctionRef<bool(const Dim&)> is_batch_size;

  Value input(size_t index) const { return value.node->inputs[index]; }
  bool Has(size_t index, Role::Kind kind) const { return roles[index].kind == kind; }
  bool IsShape(size_t index) const { return Has(index, Role::kSizes) || Has(index, Role::kShared); }

  // How many inputs have the value's examples, if all the others are shared. Otherwise 0.
  int Sliced() const;
  bool OnlyFirstIsSliced() const { return Sliced() == 1 && Has(0, Role::kExamples); }

  // Whether broadcasting brings that input's examples, or those of all, to the value's.
  bool LinesUp(size_t index) const;
  bool AllLineUp() const;
};

// KeepsExamplesApart is asked of nodes as they were lowered, before any rule. False is always safe.
#define ZENTF_DECLARE(Name)                                     \
  Types Infer(const schema::Name& operation, const Site& site); \
  bool KeepsExamplesApart(const schema::Name& operation, const Batched& batched);
ZENTF_OPERATIONS(ZENTF_DECLARE)
#undef ZENTF_DECLARE

Types InferTypes(Symbols& symbols, const Node& node, int outputs);
bool KeepsExamplesApart(const Batched& batched);

// The shape that a vector of sizes stands for.
MaybeShape ShapeIn(Value sizes);

// The elements of a small integer tensor, unknown ones included.
std::optional<std::vector<Dim>> ElementsOf(Value value);

}  // namespace zentf::ir
