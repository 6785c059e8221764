#include "engine/executor/buffer.h"

#include "engine/base/error.h"
#include "engine/steps/copy.h"

namespace zentf::executor {
namespace {

steps::Selection SelectionOf(const Buffer& buffer, std::span<const int32_t> order) {
  const Dims strides = buffer.strides.empty() ? StridesOf(buffer.shape) : buffer.strides;
  Require(
      strides.size() == buffer.shape.size() && (order.empty() || order.size() == strides.size()),
      "An input of shape ", buffer.shape, " has the wrong number of axes or strides");
  if (order.empty()) return {buffer.shape, strides};
  steps::Selection selection;
  for (const int32_t axis : order) {
    selection.shape.push_back(buffer.shape[axis]);
    selection.strides.push_back(strides[axis]);
  }
  return selection;
}

bool IsRowMajor(const steps::Selection& selection) {
  const Dims dense = StridesOf(selection.shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (selection.shape[axis] > 1 && selection.strides[axis] != dense[axis])
      return Product(selection.shape) == 0;
  }
  return true;
}

}  // namespace

steps::Tensor InOrder(const Context& context, const Buffer& buffer,
                      std::span<const int32_t> order) {
  if (buffer.strides.empty() && order.empty())
    return {buffer.dtype, buffer.shape, buffer.data, buffer.owner};
  const steps::Selection all = SelectionOf(buffer, order);
  steps::Tensor given = {buffer.dtype, all.shape, buffer.data, buffer.owner};
  if (IsRowMajor(all)) return given;
  steps::Tensor copy = steps::Tensor::Allocate(context, buffer.dtype, all.shape);
  steps::Copy(context, given, all, copy, steps::Selection::All(all.shape));
  return copy;
}

void WriteBack(const Context& context, const steps::Tensor& tensor, const Buffer& buffer,
               std::span<const int32_t> order) {
  steps::Copy(context, tensor, steps::Selection::All(tensor.shape),
              {buffer.dtype, tensor.shape, buffer.data}, SelectionOf(buffer, order));
}

}  // namespace zentf::executor
