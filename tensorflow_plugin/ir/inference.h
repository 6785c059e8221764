// The types of a node's outputs, given those of its inputs. They hold if the node succeeds. Where
// the inputs cannot be right, the shapes are left unknown and the kernel raises the error.
#pragma once

#include <vector>

#include "tensorflow_plugin/ir/function.h"

namespace zentf::ir {

// Beyond this, the elements of an integer tensor are not followed.
inline constexpr int64_t kMaxFollowedElements = 64;

// Not for operations with an epilogue, or others that only fusion makes.
std::vector<Type> InferTypes(Symbols& symbols, const Node& node, int outputs);

// The part of InferTypes for the operations that only move elements.
std::vector<Type> InferLayoutTypes(Symbols& symbols, const Node& node, int outputs);

// The shape that a vector of sizes stands for.
std::optional<Shape> ShapeIn(Value sizes);

// The elements of a small integer tensor, unknown ones included.
std::optional<std::vector<Dim>> ElementsOf(Value value);

}  // namespace zentf::ir
