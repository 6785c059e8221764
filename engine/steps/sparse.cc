// The parts of sparse and ragged tensors. Where these feed a lookup, the rules leave few of them.
#include <algorithm>
#include <cstring>

#include "engine/steps/bags.h"
#include "engine/steps/copy.h"
#include "engine/steps/layout.h"

namespace zentf::steps {
namespace {

int64_t ElementsIn(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape)
    Require(size >= 0 && !__builtin_mul_overflow(count, size, &count), "No tensor has the shape ",
            shape);
  return count;
}

// Works out the one size that may be -1.
Dims Resolved(Dims shape, int64_t elements) {
  Require(std::ranges::count(shape, -1) <= 1,
          "only one output dimension may be -1, but the shape is ", shape);
  if (auto* const open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t others = ElementsIn(shape);
    Require(others > 0, "reshape cannot infer the missing input size for an empty tensor");
    *open = elements / others;
  }
  Require(ElementsIn(shape) == elements, "Input to reshape is a tensor with ", elements,
          " dense values, but the requested shape has ", ElementsIn(shape));
  return shape;
}

void SparseReshape(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& indices = inputs[0];
  Require(indices.dtype == DType::kInt64 && indices.rank() == 2,
          "Input indices should be a matrix but received shape ", indices.shape);
  const Dims from = VectorOf(inputs[1], "The input shape");
  const Dims to = Resolved(VectorOf(inputs[2], "The target shape"), ElementsIn(from));
  Require(indices.shape[1] == std::ssize(from), "Input tensor rank must match input shape length");
  outputs[1] = Tensor::Allocate(context, DType::kInt64, {std::ssize(to)});
  std::ranges::copy(to, outputs[1].as<int64_t>());
  if (from == to) {
    outputs[0] = std::move(inputs[0]);
    return;
  }
  const int64_t count = indices.shape[0];
  Require(count == 0 || ElementsIn(from) > 0, "Input tensor has ", count,
          " non zero elements but input shape ", from, " is empty");
  outputs[0] = Tensor::Allocate(context, DType::kInt64, {count, std::ssize(to)});
  const int64_t* in = indices.as<int64_t>();
  auto* out = outputs[0].as<int64_t>();
  const Dims from_strides = StridesOf(from), to_strides = StridesOf(to);
  for (int64_t i = 0; i < count; ++i) {
    uint64_t sum = 0;  // Unsigned, since nothing checks the indices.
    for (const int64_t stride : from_strides) sum += static_cast<uint64_t>(*in++) * stride;
    auto offset = static_cast<int64_t>(sum);
    for (const int64_t stride : to_strides) *out++ = offset / stride, offset %= stride;
  }
}

void FillEmptyRows(const Context& context, bool ragged, Inputs inputs, Outputs outputs) {
  const Tensor &indices = inputs[0], &values = inputs[1], &shape = inputs[2], &filler = inputs[3];
  Require(indices.dtype == DType::kInt64 && indices.rank() == (ragged ? 1 : 2) &&
              values.rank() == 1 && indices.shape[0] == values.shape[0],
          "The indices ", indices.shape, " do not fit the values ", values.shape);
  const int64_t rank = ragged ? 1 : indices.shape[1];
  Require(rank > 0 && (ragged ? shape.rank() == 0 : shape.shape == Dims{rank}),
          "The dense shape, of shape ", shape.shape, ", does not fit the indices ", indices.shape);
  Require(filler.rank() == 0 && filler.dtype == values.dtype,
          "default_value must be a scalar, saw: ", filler.shape);
  const int64_t rows = IndicesOf(shape)[0];
  Require(rows >= 0, "The number of rows is ", rows);
  const int64_t* from = indices.as<int64_t>();
  const Bagged bagged(values.size(), rows, true, [&](int64_t entry) {
    const int64_t row = from[entry * rank];
    Require(row >= 0 && row < rows, "indices(", entry, ", 0) is invalid: ", row, " >= ", rows);
    return row;
  });

  const int64_t count = std::ssize(bagged.entries);
  outputs[0] = Zeros(context, DType::kInt64, ragged ? Dims{count} : Dims{count, rank});
  outputs[1] = Tensor::Allocate(context, values.dtype, {count});
  outputs[2] = Tensor::Allocate(context, DType::kBool, {rows});
  outputs[3] = Tensor::Allocate(context, DType::kInt64, values.shape);
  const size_t bytes = SizeOf(values.dtype);
  for (int64_t row = 0, place = 0; row < rows; ++row) {
    const bool empty = outputs[2].as<bool>()[row] = bagged.entries[place] == kNoEntry;
    for (; place < bagged.starts[row + 1]; ++place) {
      const int64_t entry = bagged.entries[place];
      int64_t* index = outputs[0].as<int64_t>() + place * rank;
      std::memcpy(outputs[1].as<char>() + place * bytes,
                  empty ? filler.data : values.as<char>() + entry * bytes, bytes);
      *index = row;
      if (empty) continue;
      std::copy_n(from + entry * rank, rank, index);
      outputs[3].as<int64_t>()[entry] = place;
    }
  }
}

void RepeatEach(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor &values = inputs[0], &counts = inputs[1];
  Require(values.rank() == 1 && counts.shape == values.shape, "Cannot repeat ", values.shape,
          " by ", counts.shape);
  const compute::Indices items = IndicesOf(values), times = IndicesOf(counts);
  int64_t total = 0;
  for (int64_t i = 0; i < counts.size(); ++i)
    total = Allocatable(total + Allocatable(std::max<int64_t>(times[i], 0)));
  const Tensor wide = Tensor::Allocate(context, DType::kInt64, {total});
  auto* next = wide.as<int64_t>();
  for (int64_t i = 0; i < counts.size(); ++i) next = std::fill_n(next, times[i], items[i]);
  outputs[0] = Convert(context, wide, values.dtype);
}

}  // namespace

Operator Make(const schema::SparseReshape& /*reshape*/) { return SparseReshape; }
Operator Make(const schema::Repeat& /*repeat*/) { return RepeatEach; }

Operator Make(const schema::FillEmptyRows& fill) {
  return [fill](const Context& context, Inputs inputs, Outputs outputs) {
    FillEmptyRows(context, fill.ragged, inputs, outputs);
  };
}

}  // namespace zentf::steps
