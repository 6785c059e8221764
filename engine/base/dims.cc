#include "engine/base/dims.h"

#include "engine/base/error.h"

namespace zentf {

Dims Broadcast(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  int64_t* dim = result.end() - shorter.size();
  for (const int64_t other : shorter) {
    Require(*dim == other || *dim == 1 || other == 1, "Incompatible shapes: ", a, " vs. ", b);
    if (*dim == 1) *dim = other;
    ++dim;
  }
  return result;
}

Dims StridesOf(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dims BroadcastStrides(const Dims& shape, size_t rank) {
  Dims strides(rank, 0);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1) strides[rank - shape.size() + axis] = stride;
  }
  return strides;
}

}  // namespace zentf
