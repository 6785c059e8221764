// The copies under every operation that only moves elements. Large ones use several threads.
#pragma once

#include <cstdint>
#include <span>

#include "engine/base/dims.h"
#include "engine/steps/tensor.h"

namespace zentf::steps {

// Some of a tensor's elements. The offset and the strides count elements; a stride may be zero or
// negative.
struct Selection {
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  static Selection All(const Dims& shape) { return {shape, StridesOf(shape), 0}; }
};

// Both selections have the same shape.
void Copy(const Context& context, const Tensor& source, const Selection& from, const Tensor& target,
          const Selection& to);

// Writes `value` to the selected elements, repeating it as NumPy's `target[...] = value` does.
// Throws InvalidArgument if there are any and the value does not fit them.
void Assign(const Context& context, const Tensor& value, const Tensor& target, const Selection& to);

// The selected elements under `shape`: a view if they are consecutive, or else a copy.
Tensor Select(const Context& context, const Tensor& source, const Selection& from,
              const Dims& shape);

// `tensor` repeated to fill `shape`, to which it must broadcast.
Tensor Expand(const Context& context, const Tensor& tensor, const Dims& shape);

Tensor Zeros(const Context& context, DType dtype, const Dims& shape);

// Seen as matrices of `rows` rows each, the parts lie side by side in the whole.
void Join(const Context& context, std::span<const Tensor> parts, int64_t rows, const Tensor& whole);
void Separate(const Context& context, const Tensor& whole, int64_t rows,
              std::span<const Tensor> parts);

void CopyBytes(const Context& context, void* target, const void* source, int64_t bytes);

// About what one thread takes to move `bytes` that are not in its own cache.
inline double CyclesToMove(int64_t bytes) { return static_cast<double>(bytes) / 8; }

Tensor CopyOf(const Context& context, const Tensor& tensor);

}  // namespace zentf::steps
