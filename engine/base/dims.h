// Concrete tensor shapes and the integer arithmetic around them.
#pragma once

#include <cstdint>
#include <span>

#include "engine/base/small_vector.h"

namespace zentf {

using Dims = SmallVector<int64_t, 6>;

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t step) { return CeilDiv(value, step) * step; }

inline int64_t Product(std::span<const int64_t> dims) {
  uint64_t product = 1;  // Unsigned: the dimensions before a zero may overflow.
  for (const int64_t dim : dims) product *= static_cast<uint64_t>(dim);
  return static_cast<int64_t>(product);
}

// A half-open range of indices.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// One of `parts` consecutive ranges that cover [0, total) and differ in size by at most one.
inline Range EvenShare(int64_t total, int64_t parts, int64_t part) {
  const int64_t size = total / parts;
  const int64_t longer = total % parts;
  return {part * size + std::min(part, longer), (part + 1) * size + std::min(part + 1, longer)};
}

// The shape to which both broadcast, as in NumPy. Throws InvalidArgument if there is none.
Dims Broadcast(const Dims& a, const Dims& b);

// Row-major strides, in elements.
Dims StridesOf(const Dims& shape);

// Strides that read a tensor of `shape` as if it were broadcast to `rank` axes: 0 where it repeats.
Dims BroadcastStrides(const Dims& shape, size_t rank);

// Where the element with row-major `index` in `shape` lies, given each axis's stride.
inline int64_t OffsetOf(int64_t index, std::span<const int64_t> shape,
                        std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index != 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace zentf
