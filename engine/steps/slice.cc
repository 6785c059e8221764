// Operations that pick some of a tensor's elements.
#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/runtime/context.h"
#include "engine/steps/copy.h"
#include "engine/steps/layout.h"

namespace zentf::steps {
namespace {

// Walks the input's axes as the entries of a Python subscript consume them.
class Subscript {
 public:
  explicit Subscript(const Dims& shape) : input_(Selection::All(shape)) {}

  int axes_left() const { return static_cast<int>(input_.shape.size()) - axis_; }

  void NewAxis() { AddAxis(1, 1); }

  void Whole(int axes) {
    for (; axes > 0; --axes, ++axis_) AddAxis(input_.shape[axis_], input_.strides[axis_]);
  }

  void Index(int64_t index) {
    const int64_t dim = NextDim();
    Require(index >= -dim && index < dim, "slice index ", index, " of dimension ", axis_,
            " out of bounds for the shape ", input_.shape);
    slice_.offset += (index < 0 ? index + dim : index) * input_.strides[axis_++];
  }

  // A null bound is an open end.
  void Interval(const int64_t* begin, const int64_t* end, int64_t step) {
    const int64_t dim = NextDim();
    const int64_t lowest = step > 0 ? 0 : -1;
    const auto place = [&](const int64_t* bound, bool open_at_lowest) {
      if (bound == nullptr) return open_at_lowest ? lowest : dim + lowest;
      return std::clamp(*bound < 0 ? *bound + dim : *bound, lowest, dim + lowest);
    };
    const int64_t first = place(begin, step > 0);
    const int64_t span = place(end, step < 0) - first;
    const bool empty = span == 0 || (span < 0) != (step < 0);
    const int64_t count = empty ? 0 : (span - (step > 0 ? 1 : -1)) / step + 1;
    const int64_t stride = input_.strides[axis_++];
    slice_.offset += first * stride;
    AddAxis(count, count > 1 ? step * stride : stride);
  }

  Selection Finish() {
    Whole(axes_left());
    return slice_;
  }

 private:
  int64_t NextDim() const {
    Require(axes_left() > 0, "Too many indices for the shape ", input_.shape);
    return input_.shape[axis_];
  }

  void AddAxis(int64_t size, int64_t stride) {
    slice_.shape.push_back(size);
    slice_.strides.push_back(stride);
  }

  const Selection input_;
  Selection slice_;
  int axis_ = 0;
};

// The table is [matrices, rows, run bytes]. A kRun of zero stands for any length.
template <typename Index, int64_t kRun>
void GatherRuns(const Context& context, const char* table, int64_t matrices, int64_t rows,
                int64_t any_run, std::span<const Index> indices, char* target) {
  constexpr int64_t kLookAhead = 8;
  const int64_t count = std::ssize(indices);
  context.ParallelRanges(matrices * count, CyclesToMove(any_run) + 4, [&](Range range) {
    const int64_t run = kRun != 0 ? kRun : any_run;
    const char* matrix = table + range.begin / count * rows * run;
    char* out = target + range.begin * run;
    for (int64_t i = range.begin % count, left = range.size(); left > 0; --left, out += run) {
      if (kRun == 0 && i + kLookAhead < count) {
        __builtin_prefetch(matrix + indices[i + kLookAhead] * run);
      }
      std::memcpy(out, matrix + indices[i] * run, run);
      if (++i == count) i = 0, matrix += rows * run;
    }
  });
}

template <typename Index>
void GatherBy(const Context& context, const Tensor& table, size_t batch_axes, size_t axis,
              const Tensor& ids, const Tensor& output) {
  const std::span<const Index> indices(ids.as<Index>(), ids.size());
  const int64_t rows = table.shape[axis];
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= rows) {
      Dims place = ids.shape;
      for (size_t at = place.size(), rest = i; at-- > 0; rest /= ids.shape[at])
        place[at] = static_cast<int64_t>(rest % ids.shape[at]);
      Reject("indices", place.empty() ? "" : StrCat(place), " = ", indices[i], " is not in [0, ",
             rows, ")");
    }
  }
  const int64_t batches = ProductBefore(table.shape, batch_axes);
  const int64_t matrices = ProductBefore(table.shape, axis) / batches;
  const int64_t count = ids.size() / batches;
  const int64_t run = static_cast<int64_t>(output.bytes()) / (matrices * ids.size());
  const auto gather = run == 4   ? GatherRuns<Index, 4>
                      : run == 8 ? GatherRuns<Index, 8>
                                 : GatherRuns<Index, 0>;
  const auto gather_batches = [&](const Context& context, Range some) {
    for (int64_t batch = some.begin; batch < some.end; ++batch) {
      gather(context, table.as<char>() + batch * matrices * rows * run, matrices, rows, run,
             indices.subspan(batch * count, count),
             output.as<char>() + batch * matrices * count * run);
    }
  };
  if (batches == 1) return gather_batches(context, {0, 1});
  context.ParallelRanges(batches,
                         static_cast<double>(matrices * count) * (CyclesToMove(run) + 4) + 40,
                         gather_batches);
}

void GatherInBatches(const Context& context, int64_t batch_dims, Inputs inputs, Outputs outputs) {
  const Tensor& table = inputs[0];
  const Tensor& ids = inputs[1];
  Require(inputs[2].rank() == 0, "The axis must be a scalar, but it has shape ", inputs[2].shape);
  const size_t axis = AxisIn(IntegerOf(inputs[2], "The axis"), table.rank());
  Require(batch_dims >= -ids.rank() && batch_dims <= ids.rank(),
          "Expected batch_dims in the range [", -ids.rank(), ", ", ids.rank(), "], but got ",
          batch_dims);
  const size_t batch_axes = batch_dims < 0 ? batch_dims + ids.rank() : batch_dims;
  Require(batch_axes <= axis, "batch_dims (", batch_axes, ") must be less than or equal to axis (",
          axis, ").");
  for (size_t i = 0; i < batch_axes; ++i) {
    Require(table.shape[i] == ids.shape[i], "params.shape[", i, "]: ", table.shape[i],
            " should be equal to indices.shape[", i, "]: ", ids.shape[i]);
  }
  Dims shape(table.shape.begin(), table.shape.begin() + axis);
  shape.append(ids.shape.begin() + batch_axes, ids.shape.end());
  shape.append(table.shape.begin() + axis + 1, table.shape.end());
  const Tensor& output = outputs[0] = Tensor::Allocate(context, table.dtype, shape);
  if (output.size() == 0) return;
  Require(IsIntegral(ids.dtype), "The indices must be int32 or int64");
  (ids.dtype == DType::kInt32 ? GatherBy<int32_t> : GatherBy<int64_t>)(context, table, batch_axes,
                                                                       axis, ids, output);
}

}  // namespace

Selection SliceOf(const Dims& shape, const schema::StridedSlice& masks, const Tensor& begins,
                  const Tensor& ends, const Tensor& strides) {
  const Dims begin = VectorOf(begins, "begin");
  const Dims end = VectorOf(ends, "end");
  const Dims steps = VectorOf(strides, "strides");
  const int entries = static_cast<int>(steps.size());
  Require(begin.size() == steps.size() && end.size() == steps.size() && entries < 32, "begin ",
          begin, ", end ", end, " and strides ", steps, " must be of one length, under 32");
  Require(std::popcount(static_cast<uint64_t>(masks.ellipsis_mask)) <= 1,
          "Multiple ellipses in slice spec not allowed");

  Subscript subscript(shape);
  for (int i = 0; i < entries; ++i) {
    const auto in = [&](int64_t mask) { return (mask >> i & 1) != 0; };
    if (in(masks.ellipsis_mask)) {
      const uint32_t later = ((1U << entries) - 1) >> (i + 1) << (i + 1);
      const int later_axes = std::popcount(later & ~static_cast<uint32_t>(masks.new_axis_mask));
      subscript.Whole(subscript.axes_left() - later_axes);
    } else if (in(masks.new_axis_mask)) {
      subscript.NewAxis();
    } else if (in(masks.shrink_axis_mask)) {
      Require(steps[i] > 0, "A single index needs a positive stride, not ", steps[i]);
      subscript.Index(begin[i]);
    } else {
      Require(steps[i] != 0, "strides[", i, "] must be non-zero");
      subscript.Interval(in(masks.begin_mask) ? nullptr : &begin[i],
                         in(masks.end_mask) ? nullptr : &end[i], steps[i]);
    }
  }
  return subscript.Finish();
}

void Slice(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& input = inputs[0];
  const Dims begin = PerAxis(inputs[1], "begin", input);
  const Dims sizes = PerAxis(inputs[2], "size", input);
  Selection from = Selection::All(input.shape);
  for (size_t axis = 0; axis < begin.size(); ++axis) {
    const int64_t dim = input.shape[axis];
    Require(begin[axis] >= 0 && begin[axis] <= dim && sizes[axis] >= -1 &&
                sizes[axis] <= dim - begin[axis],
            "A slice of size ", sizes, " from ", begin, " does not fit in ", input.shape);
    from.shape[axis] = sizes[axis] == -1 ? dim - begin[axis] : sizes[axis];
    from.offset += begin[axis] * from.strides[axis];
  }
  outputs[0] = Select(context, input, from, from.shape);
}

void Gather(const Context& context, Inputs inputs, Outputs outputs) {
  GatherInBatches(context, 0, inputs, outputs);
}

Operator Make(const schema::BatchGather& gather) {
  return [gather](const Context& context, Inputs inputs, Outputs outputs) {
    GatherInBatches(context, gather.batch_dims, inputs, outputs);
  };
}

Operator Make(const schema::StridedSlice& slice) {
  return [slice](const Context& context, Inputs inputs, Outputs outputs) {
    const Selection from = SliceOf(inputs[0].shape, slice, inputs[1], inputs[2], inputs[3]);
    outputs[0] = Select(context, inputs[0], from, from.shape);
  };
}

}  // namespace zentf::steps
