// Operations that put tensors together along an axis, or take one apart.
#include <algorithm>

#include "engine/steps/copy.h"
#include "engine/steps/layout.h"

namespace zentf::steps {
namespace {

// Takes `whole` apart into outputs whose shapes are set. They are views if nothing comes before
// the axis.
void TakeApart(const Context& context, const Tensor& whole, size_t axis, Outputs outputs) {
  const int64_t rows = ProductBefore(whole.shape, axis);
  if (rows == 1 || outputs.size() == 1) {
    int64_t offset = 0;
    for (Tensor& part : outputs) {
      part = whole.View(part.shape, offset);
      offset += part.size();
    }
    return;
  }
  for (Tensor& part : outputs) part = Tensor::Allocate(context, whole.dtype, part.shape);
  Separate(context, whole, rows, outputs);
}

Tensor PutTogether(const Context& context, Inputs parts, size_t axis, const Dims& shape) {
  if (parts.size() == 1) return parts[0].View(shape);
  Tensor whole = Tensor::Allocate(context, parts[0].dtype, shape);
  Join(context, parts, ProductBefore(shape, axis), whole);
  return whole;
}

}  // namespace

void Concat(const Context& context, Inputs inputs, Outputs outputs) {
  const Inputs parts = inputs.first(inputs.size() - 1);
  Require(inputs.back().rank() <= 1, "The axis must be a scalar, but it has shape ",
          inputs.back().shape);
  const size_t axis = AxisIn(IntegerOf(inputs.back(), "The axis"), parts[0].rank());
  Dims shape = parts[0].shape;
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.shape.size() == shape.size()) shape[axis] = part.shape[axis];
    Require(part.shape == shape && part.dtype == parts[0].dtype &&
                !__builtin_add_overflow(total, shape[axis], &total),
            "Cannot concatenate ", parts[0].shape, " and ", part.shape, " along axis ", axis);
  }
  shape[axis] = total;
  outputs[0] = PutTogether(context, parts, axis, shape);
}

void Split(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& whole = inputs[1];
  Require(inputs[0].rank() == 0, "The axis must be a scalar, but it has shape ", inputs[0].shape);
  const size_t axis = AxisIn(IntegerOf(inputs[0], "The axis"), whole.rank());
  const int64_t count = std::ssize(outputs);
  Require(count > 0 && whole.shape[axis] % count == 0, "Cannot split axis ", axis, " of ",
          whole.shape, " into ", count, " equal parts");
  for (Tensor& part : outputs) {
    part.shape = whole.shape;
    part.shape[axis] /= count;
  }
  TakeApart(context, whole, axis, outputs);
}

void SplitV(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& whole = inputs[0];
  const Dims sizes = VectorOf(inputs[1], "The sizes");
  const size_t axis = AxisIn(IntegerOf(inputs[2], "The axis"), whole.rank());
  const auto require = [&](bool condition) {
    Require(condition, "Cannot split axis ", axis, " of ", whole.shape, " into sizes ", sizes);
  };
  int64_t rest = whole.shape[axis];
  for (const int64_t size : sizes) {
    require(size >= -1 && size <= rest);
    rest -= std::max<int64_t>(size, 0);
  }
  const auto open_sizes = std::count(sizes.begin(), sizes.end(), -1);
  require(sizes.size() == outputs.size() && (open_sizes == 1 || (open_sizes == 0 && rest == 0)));
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].shape = whole.shape;
    outputs[i].shape[axis] = sizes[i] == -1 ? rest : sizes[i];
  }
  TakeApart(context, whole, axis, outputs);
}

// A cell takes its gates apart, and may put its input and its state together.
Preparer MakePreparer(const schema::Layout& layout) {
  using enum schema::Layout::Kind;
  if (layout.kind != kSplit && layout.kind != kConcat) return nullptr;
  return [joins = layout.kind == kConcat](const Context& /*context*/,
                                          const Places& places) -> Action {
    const Tensor& axis = joins ? places.inputs.back() : places.inputs[0];
    const Tensor& whole = joins ? places.outputs[0] : places.inputs[1];
    const Tensors parts = joins ? places.inputs.first(places.inputs.size() - 1) : places.outputs;
    if (places.varies(axis)) return nullptr;
    const int64_t rows =
        ProductBefore(whole.shape, AxisIn(IntegerOf(axis, "The axis"), whole.rank()));
    return [joins, parts, rows, &whole](const Context& context) {
      joins ? Join(context, parts, rows, whole) : Separate(context, whole, rows, parts);
    };
  };
}

Operator Make(const schema::Pack& pack) {
  return [pack](const Context& context, Inputs inputs, Outputs outputs) {
    Dims shape = inputs[0].shape;
    for (const Tensor& part : inputs) {
      Require(part.shape == shape && part.dtype == inputs[0].dtype,
              "Shapes of all inputs must match: ", shape, " vs. ", part.shape);
    }
    const size_t axis = AxisIn(pack.axis, inputs[0].rank() + 1);
    shape.insert(axis, std::ssize(inputs));
    outputs[0] = PutTogether(context, inputs, axis, shape);
  };
}

Operator Make(const schema::Unpack& unpack) {
  return [unpack](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& whole = inputs[0];
    const size_t axis = AxisIn(unpack.axis, whole.rank());
    Require(whole.shape[axis] == std::ssize(outputs), "Cannot unpack axis ", axis, " of ",
            whole.shape, " into ", outputs.size(), " tensors");
    Dims shape = whole.shape;
    shape.erase(axis);
    for (Tensor& part : outputs) part.shape = shape;
    TakeApart(context, whole, axis, outputs);
  };
}

}  // namespace zentf::steps
