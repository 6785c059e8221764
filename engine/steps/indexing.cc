// Reads and writes at computed places.
#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "engine/base/log.h"
#include "engine/steps/copy.h"
#include "engine/steps/layout.h"
#include "engine/steps/map.h"
#include "engine/steps/undo_log.h"

namespace zentf::steps {
namespace {

// Falling back on a copy changes no answer, so only this message shows it.
Tensor Writable(const Context& context, Tensor& target, FunctionRef<void(UndoLog&)> save) {
  if (target.MakeWritable()) return std::move(target);
  if (UndoLog* log = target.MakeWritableWithUndo()) {
    save(*log);
    return std::move(target);
  }
  if (LogEnabled(LogLevel::kDebug))
    Log(LogLevel::kDebug, StrCat("copied a tensor of shape ", target.shape, " to update it"));
  return CopyOf(context, target);
}

// Each start is moved as far as the window needs to lie within the tensor.
Selection WindowOf(const Tensor& tensor, const Tensor& starts, const Dims& sizes) {
  const Dims wanted = PerAxis(starts, "The start", tensor);
  Require(sizes.size() == wanted.size() && std::ranges::equal(sizes, tensor.shape,
                                                              [](int64_t size, int64_t dim) {
                                                                return size >= 0 && size <= dim;
                                                              }),
          "A slice of shape ", sizes, " does not fit in ", tensor.shape);
  Selection window = {sizes, StridesOf(tensor.shape)};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    window.offset += window.strides[axis] *
                     std::clamp<int64_t>(wanted[axis], 0, tensor.shape[axis] - sizes[axis]);
  }
  return window;
}

void KeepUpMagnitude(const Context& context, std::optional<float> before, const Tensor& update,
                     Tensor& target) {
  if (!IsFloating(target.dtype)) return;
  target.NoteMagnitude(before ? std::max(*before, MagnitudeOf(context, update))
                              : MagnitudeOf(context, target));
}

void Update(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& update = inputs[1];
  Require(update.dtype == inputs[0].dtype, "The update differs in type from its target");
  const Selection window = WindowOf(inputs[0], inputs[2], update.shape);
  const std::optional<float> before = inputs[0].magnitude();
  Tensor& target = outputs[0] =
      Writable(context, inputs[0], [&](UndoLog& log) { log.Save(context, inputs[0], window); });
  Copy(context, update, Selection::All(update.shape), target, window);
  KeepUpMagnitude(context, before, update, target);
}

void DynamicSlice(const Context& context, Inputs inputs, Outputs outputs) {
  const Selection window = WindowOf(inputs[0], inputs[1], VectorOf(inputs[2], "The size"));
  outputs[0] = Select(context, inputs[0], window, window.shape);
}

// For each tuple along the last axis of `indices`, the number of the slice of `shape` that it
// names.
Dims SlicesNamedBy(const Tensor& indices, const Dims& shape) {
  const int64_t depth = indices.shape.back();
  const Dims all = IntegersOf(indices);
  Dims slices(ProductBefore(indices.shape, indices.rank() - 1));
  for (size_t i = 0; i < slices.size(); ++i) {
    const int64_t* tuple = all.data() + i * depth;
    for (int64_t axis = 0; axis < depth; ++axis) {
      if (tuple[axis] < 0 || tuple[axis] >= shape[axis]) {
        Reject("indices[", i, "] = ", Dims(tuple, tuple + depth), " does not index into shape ",
               shape);
      }
      slices[i] = slices[i] * shape[axis] + tuple[axis];
    }
  }
  return slices;
}

void GatherNd(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor &table = inputs[0], &indices = inputs[1];
  Require(table.rank() >= 1, "params must be at least a vector");
  Require(indices.rank() >= 1, "indices must be at least a vector");
  const int64_t depth = indices.shape.back();
  Require(depth <= table.rank(),
          "index innermost dimension length must be <= params rank; saw: ", depth, " vs. ",
          table.rank());
  const Dims slice(table.shape.begin() + depth, table.shape.end());
  Dims shape(indices.shape.begin(), indices.shape.end() - 1);
  Require(table.size() > 0 || Product(shape) == 0,
          "Requested more than 0 entries, but params is empty.  Params shape: ", table.shape);
  shape.append(slice.begin(), slice.end());
  Dims slices = SlicesNamedBy(indices, table.shape);
  int64_t axis = 0;
  Tensor rows[] = {table.View({ProductBefore(table.shape, depth), Product(slice)}),
                   {DType::kInt64, {std::ssize(slices)}, slices.data()},
                   {DType::kInt64, {}, &axis}};
  Gather(context, rows, outputs);
  outputs[0] = std::move(outputs[0]).Reshaped(shape);
}

Dims SlicesToUpdate(const Tensor& target, const Tensor& indices, const Tensor& updates) {
  Require(target.rank() >= 1, "Output must be at least 1-D, got shape: ", target.shape);
  Require(indices.rank() >= 2, "Indices must have rank at least two, got shape: ", indices.shape);
  const int64_t depth = indices.shape.back();
  Require(depth >= 1 && depth <= target.rank(), "Indices of shape ", indices.shape,
          " do not index into shape ", target.shape);
  Dims expected(indices.shape.begin(), indices.shape.end() - 1);
  Require(updates.shape.size() >= expected.size() &&
              std::equal(expected.begin(), expected.end(), updates.shape.begin()),
          "Outer dimensions of indices and update must match. Indices shape: ", indices.shape,
          ", updates shape:", updates.shape);
  expected.append(target.shape.begin() + depth, target.shape.end());
  Require(updates.shape == expected && updates.dtype == target.dtype,
          "Inner dimensions of output shape must match inner dimensions of updates shape. Output: ",
          target.shape, " updates: ", updates.shape);
  Require(target.size() > 0 || indices.size() == 0,
          "Indices and updates specified for empty output shape");
  return SlicesNamedBy(indices, target.shape);
}

// The same for the axes from `axis` on, at each index of those before it.
Dims SlicesToUpdate(const Tensor& target, const Tensor& indices, const Tensor& updates, int axis) {
  if (axis == 0) return SlicesToUpdate(target, indices, updates);
  Require(axis < target.rank() && axis <= updates.rank() &&
              std::equal(target.shape.begin(), target.shape.begin() + axis, updates.shape.begin()),
          "The updates ", updates.shape, " do not start as their target ", target.shape, " does");
  const auto inner = [&](const Tensor& whole) {
    return Tensor(whole.dtype, {whole.shape.begin() + axis, whole.shape.end()}, nullptr);
  };
  const Tensor part = inner(target);
  const Dims first = SlicesToUpdate(part, indices, inner(updates));
  const int64_t step = ProductBefore(part.shape, indices.shape.back());
  Dims slices;
  for (int64_t outer = 0; outer < ProductBefore(target.shape, axis); ++outer) {
    for (const int64_t slice : first) slices.push_back(outer * step + slice);
  }
  return slices;
}

template <typename T>
void AddTo(void* target, const void* update, int64_t count) {
  T* sums = static_cast<T*>(target);
  std::transform(sums, sums + count, static_cast<const T*>(update), sums, Wrapping<std::plus<>>());
}

void Where(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& truths = inputs[0];
  Require(truths.dtype == DType::kBool, "The condition must be bool");
  const std::span<const Truth> all(truths.as<Truth>(), truths.size());
  const int64_t count = std::ssize(all) - std::ranges::count(all, 0);
  outputs[0] = Tensor::Allocate(context, DType::kInt64, {count, truths.rank()});
  auto* next = outputs[0].as<int64_t>();
  Dims place(truths.shape.size());
  for (const Truth truth : all) {
    if (truth != 0) next = std::copy(place.begin(), place.end(), next);
    for (size_t axis = place.size(); axis-- > 0; place[axis] = 0) {
      if (++place[axis] < truths.shape[axis]) break;
    }
  }
}

}  // namespace

Operator Make(const schema::Update& /*update*/) { return Update; }
Operator Make(const schema::DynamicSlice& /*slice*/) { return DynamicSlice; }
Operator Make(const schema::GatherNd& /*gather*/) { return GatherNd; }
Operator Make(const schema::Where& /*where*/) { return Where; }

// In order, so that the last of several updates to one place stays.
Operator Make(const schema::Scatter& scatter) {
  return [scatter](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& updates = inputs[2];
    const Dims slices = SlicesToUpdate(inputs[0], inputs[1], updates, scatter.axis);
    const DType dtype = updates.dtype;
    Require(!scatter.adds || dtype == DType::kFloat || IsIntegral(dtype), "Cannot add ",
            NameOf(dtype));
    const int64_t count = slices.empty() ? 0 : updates.size() / std::ssize(slices);
    const std::optional<float> before = inputs[0].magnitude();
    bool is_state = false;
    Tensor& target = outputs[0] = Writable(context, inputs[0], [&](UndoLog& log) {
      is_state = true;
      for (const int64_t slice : slices)
        log.Save(context, inputs[0], {{count}, {1}, slice * count});
    });
    if (updates.size() == 0) return;
    const auto bytes = static_cast<int64_t>(count * SizeOf(dtype));
    const auto add = dtype == DType::kFloat   ? AddTo<float>
                     : dtype == DType::kInt32 ? AddTo<int32_t>
                                              : AddTo<int64_t>;
    const char* update = updates.as<char>();
    for (const int64_t slice : slices) {
      char* place = target.as<char>() + slice * bytes;
      scatter.adds ? add(place, update, count) : void(std::memcpy(place, update, bytes));
      update += bytes;
    }
    // Most targets are no caches, and are not worth measuring.
    if (!scatter.adds && (before || is_state)) KeepUpMagnitude(context, before, updates, target);
  };
}

}  // namespace zentf::steps
