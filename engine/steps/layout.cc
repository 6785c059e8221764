// Operations that give one tensor's elements another shape or order.
#include "engine/steps/layout.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/steps/copy.h"

namespace zentf::steps {
namespace {

void Relabel(Tensor& input, const Dims& shape, Tensor& output) {
  output = std::move(input).Reshaped(shape);
}

// TensorFlow still takes a scalar for a shape of rank 1.
Dims ShapeFrom(const Tensor& tensor) {
  return tensor.rank() == 0 ? IntegersOf(tensor) : VectorOf(tensor, "The shape");
}

void Identity(const Context& /*context*/, Inputs inputs, Outputs outputs) {
  outputs[0] = std::move(inputs[0]);
}

void Reshape(const Context& /*context*/, Inputs inputs, Outputs outputs) {
  const Dims wanted = ShapeFrom(inputs[1]);
  const auto require = [&](bool condition) {
    Require(condition, "Cannot reshape ", inputs[0].shape, " to ", wanted);
  };
  Dims shape = wanted;
  int64_t* unknown = nullptr;
  int64_t known = 1;
  bool empty = false;
  for (int64_t& dim : shape) {
    require(dim >= 0 || (dim == -1 && unknown == nullptr));
    if (dim == -1) unknown = &dim;
    if (dim == 0) empty = true;
    if (dim > 0) require(!__builtin_mul_overflow(known, dim, &known));
  }
  if (unknown != nullptr) {
    // If both shapes have a zero, the other dimensions decide.
    int64_t count = 1;
    for (const int64_t dim : inputs[0].shape) {
      if (dim > 0 || !empty) require(!__builtin_mul_overflow(count, dim, &count));
    }
    *unknown = count / known;
  }
  require(Product(shape) == inputs[0].size());
  Relabel(inputs[0], shape, outputs[0]);
}

void ExpandDims(const Context& /*context*/, Inputs inputs, Outputs outputs) {
  Dims shape = inputs[0].shape;
  shape.insert(AxisIn(IntegerOf(inputs[1], "The axis"), inputs[0].rank() + 1), 1);
  Relabel(inputs[0], shape, outputs[0]);
}

void Transpose(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& input = inputs[0];
  const Dims order = PerAxis(inputs[1], "The permutation", input);
  const Dims strides = StridesOf(input.shape);
  Dims uses(order.size());
  Selection from;
  for (const int64_t each : order) {
    const size_t axis = AxisIn(each, input.rank());
    Require(uses[axis]++ == 0, order, " is not a permutation");
    from.shape.push_back(input.shape[axis]);
    from.strides.push_back(strides[axis]);
  }
  outputs[0] = Select(context, input, from, from.shape);
}

// Each axis becomes two, of which the outer repeats the inner.
void Repeat(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& input = inputs[0];
  const Dims multiples = PerAxis(inputs[1], "The multiples", input);
  const Dims strides = StridesOf(input.shape);
  Dims shape = input.shape;
  Selection from;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(multiples[axis] >= 0 &&
                !__builtin_mul_overflow(input.shape[axis], multiples[axis], &shape[axis]),
            "Cannot tile ", input.shape, " by ", multiples);
    from.shape.push_back(multiples[axis]);
    from.strides.push_back(0);
    from.shape.push_back(input.shape[axis]);
    from.strides.push_back(strides[axis]);
  }
  outputs[0] = Select(context, input, from, shape);
}

void BroadcastTo(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& input = inputs[0];
  const Dims shape = VectorOf(inputs[1], "The shape");
  Require(Broadcast(input.shape, shape) == shape, "Cannot broadcast ", input.shape, " to ", shape);
  outputs[0] = Expand(context, input, shape);
}

void Fill(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& value = inputs[1];
  Require(value.rank() <= 1 && value.size() == 1, "The value must be a scalar, but it has shape ",
          value.shape);
  outputs[0] = Expand(context, value.View({}), ShapeFrom(inputs[0]));
}

void Reverse(const Context& context, Inputs inputs, Outputs outputs) {
  Tensor& input = inputs[0];
  Selection from = Selection::All(input.shape);
  if (input.rank() == 0 || input.size() == 0) return Relabel(input, from.shape, outputs[0]);
  for (const int64_t each : VectorOf(inputs[1], "The axes")) {
    const size_t axis = AxisIn(each, input.rank());
    Require(from.strides[axis] > 0, "The axis ", axis, " is given more than once");
    from.offset += (from.shape[axis] - 1) * from.strides[axis];
    from.strides[axis] = -from.strides[axis];
  }
  outputs[0] = Select(context, input, from, from.shape);
}

void Pad(const Context& context, Inputs inputs, Outputs outputs) {
  Tensor& input = inputs[0];
  Require(inputs[1].shape == Dims{input.rank(), 2}, "Paddings of shape ", inputs[1].shape,
          " do not fit the shape ", input.shape);
  const Dims pads = IntegersOf(inputs[1]);
  Dims shape = input.shape;
  for (size_t side = 0; side < pads.size(); ++side) {
    int64_t& dim = shape[side / 2];
    Require(pads[side] >= 0 && !__builtin_add_overflow(dim, pads[side], &dim), "Cannot pad ",
            input.shape, " by ", pads);
  }
  if (shape == input.shape) return Relabel(input, shape, outputs[0]);

  // Each axis in turn has its margins cleared and is narrowed, so no element is written twice.
  const Tensor& output = outputs[0] = Tensor::Allocate(context, input.dtype, shape);
  const Tensor zero = Zeros(context, input.dtype, {});
  Selection inside = Selection::All(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto clear = [&](int64_t begin, int64_t size) {
      Selection margin = inside;
      margin.shape[axis] = size;
      margin.offset += begin * margin.strides[axis];
      Copy(context, zero, {margin.shape, Dims(shape.size())}, output, margin);
    };
    clear(0, pads[2 * axis]);
    clear(pads[2 * axis] + input.shape[axis], pads[2 * axis + 1]);
    inside.shape[axis] = input.shape[axis];
    inside.offset += pads[2 * axis] * inside.strides[axis];
  }
  Copy(context, input, Selection::All(input.shape), output, inside);
}

void Band(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& input = inputs[0];
  Require(input.rank() >= 2, "input must be at least 2-dim, received shape: ", input.shape);
  const int64_t rows = input.shape.end()[-2];
  const int64_t columns = input.shape.back();
  const auto width = [](const Tensor& count, const char* name, const char* lines, int64_t all) {
    Require(count.rank() == 0, name, " must be scalar, got shape ", count.shape);
    const int64_t value = IntegerOf(count, name);
    Require(value <= all, name, " must be negative or less or equal to number of ", lines, " (",
            all, ") got: ", value);
    return value < 0 ? all : value;
  };
  const int64_t below = width(inputs[1], "num_lower", "rows", rows);
  const int64_t above = width(inputs[2], "num_upper", "columns", columns);
  const Tensor& output = outputs[0] = Tensor::Allocate(context, input.dtype, input.shape);
  if (output.size() == 0) return;
  const auto size = static_cast<int64_t>(SizeOf(input.dtype));
  context.ParallelRanges(input.size() / columns, CyclesToMove(columns * size), [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t begin = std::clamp<int64_t>(line % rows - below, 0, columns);
      const int64_t end = std::clamp(line % rows + above + 1, begin, columns);
      const int64_t first = (line * columns + begin) * size;
      std::memset(output.as<char>() + line * columns * size, 0, columns * size);
      std::memcpy(output.as<char>() + first, input.as<char>() + first, (end - begin) * size);
    }
  });
}

void EnsureShape(const Context& /*context*/, Inputs inputs, Outputs outputs) {
  const Dims expected = VectorOf(inputs[1], "The shape");
  const Dims shape = inputs[0].shape;
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  Require(std::ranges::equal(expected, shape, fits), "Shape of tensor ", shape,
          " is not compatible with expected shape ", expected, ".");
  Relabel(inputs[0], shape, outputs[0]);
}

}  // namespace

Operator Make(const schema::Layout& layout) {
  using enum schema::Layout::Kind;
  switch (layout.kind) {
    case kIdentity:
      return Identity;
    case kReshape:
      return Reshape;
    case kExpandDims:
      return ExpandDims;
    case kTranspose:
      return Transpose;
    case kSlice:
      return Slice;
    case kTile:
      return Repeat;
    case kBroadcastTo:
      return BroadcastTo;
    case kFill:
      return Fill;
    case kReverse:
      return Reverse;
    case kPad:
      return Pad;
    case kConcat:
      return Concat;
    case kSplit:
      return Split;
    case kSplitV:
      return SplitV;
    case kGather:
      return Gather;
    case kBand:
      return Band;
    case kEnsureShape:
      return EnsureShape;
  }
  Reject("The program has an unknown layout operation");
}

Operator Make(const schema::Squeeze& squeeze) {
  return [squeeze](const Context& /*context*/, Inputs inputs, Outputs outputs) {
    Tensor& input = inputs[0];
    Dims named(input.shape.size());
    for (const int64_t each : squeeze.axes) {
      const size_t axis = AxisIn(each, input.rank());
      Require(input.shape[axis] == 1, "Cannot squeeze axis ", axis, " of ", input.shape);
      named[axis] = 1;
    }
    Dims shape;
    for (size_t axis = 0; axis < named.size(); ++axis) {
      const bool dropped = squeeze.axes.empty() ? input.shape[axis] == 1 : named[axis] == 1;
      if (!dropped) shape.push_back(input.shape[axis]);
    }
    Relabel(input, shape, outputs[0]);
  };
}

Operator Make(const schema::Shape& shape) {
  return [dtype = shape.dtype](const Context& context, Inputs inputs, Outputs outputs) {
    const Dims& dims = inputs[0].shape;
    const Tensor& output = outputs[0] = Tensor::Allocate(context, dtype, {inputs[0].rank()});
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dtype == DType::kInt64) {
        output.as<int64_t>()[axis] = dims[axis];
      } else {
        Require(std::in_range<int32_t>(dims[axis]), "The shape ", dims, " does not fit in int32");
        output.as<int32_t>()[axis] = static_cast<int32_t>(dims[axis]);
      }
    }
  };
}

// The result has no owner, so passing it around counts no references.
Operator Make(const schema::Constant& constant) {
  const Dims shape(constant.shape.begin(), constant.shape.end());
  const Context context;
  const Tensor stored = Tensor::Allocate(context, constant.dtype, shape);
  CopyBytes(context, stored.data, constant.bytes.data(), std::ssize(constant.bytes));
  return [stored](const Context& /*context*/, Inputs /*inputs*/, Outputs outputs) {
    outputs[0] = stored.Borrowed();
  };
}

}  // namespace zentf::steps
