#pragma once

#include <functional>

#include "tensorflow_plugin/steps/tensor.h"

namespace zentf::steps {

using ItemSource = std::function<Tensor(const Context&, int64_t index)>;

// A list whose items are made when they are read. It serves List::kGetItem alone.
Tensor LazyList(int64_t count, ItemSource source);

}  // namespace zentf::steps
