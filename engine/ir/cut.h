#pragma once

#include <optional>

#include "engine/ir/function.h"

namespace zentf::ir {

// Consecutive indices along one axis of a tensor, and all of its other axes.
struct Cut {
  Value source;
  int axis = 0;
  Dim begin;
  Dim size = 1;
  bool drops_axis = false;
};

// If `value` is such a part, by a StridedSlice, a Split or an Unpack.
std::optional<Cut> CutOf(Function& function, Value value);

// The axis along which `value` stacks tensors that are sure to be alike, or else -1.
int StackAxis(Value value);

}  // namespace zentf::ir
