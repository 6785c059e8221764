#pragma once

#include <functional>

#include "engine/steps/operator.h"

namespace zentf::steps {

// Consecutive items of a list, along the first axis of a tensor.
struct ItemBlock {
  Range held;
  Tensor items;
};

// Gives a block that holds item `index`. All the items are of one type and shape. `reads` counts
// this one and those that the caller has served from its last block.
using ItemSource = std::function<ItemBlock(const Context&, int64_t index, int64_t reads)>;

// A list whose items are made when they are read. It serves List::kGetItem alone.
Tensor LazyList(int64_t count, ItemSource source);

// List::kSetItem of a copy of `item`, on `list` itself. All three must outlive the action.
Action PrepareSetItem(Tensor& list, const Tensor& index, const Tensor& item);

}  // namespace zentf::steps
