// Buckets, and one-hot and multi-hot encodings.
#include <algorithm>
#include <cmath>

#include "engine/steps/bags.h"
#include "engine/steps/copy.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

using Bagging = schema::Tally::Bags;

// The ids of a Tally that count, bag by bag.
struct Tallied {
  Tallied(const schema::Tally& tally, Inputs inputs)
      : shape(inputs[0].shape), depth(IntegerOf(inputs[1], "The depth")) {
    Require(inputs[1].rank() == 0 && depth >= 0,
            "The depth must be a scalar and non-negative, got: ", depth);
    const int64_t count = inputs[0].size();
    int64_t bag_size = 1;
    compute::Indices splits;
    if (tally.bags == Bagging::kLastAxis) {
      Require(shape.size() <= 2, "Shape must be at most rank 2 but is ", shape);
      if (shape.empty()) shape = {1};
      bag_size = shape.back();
      shape.pop_back();
    } else if (tally.bags == Bagging::kRagged) {
      splits = IndicesOf(inputs[2]);
      shape = {inputs[2].size() - 1};
      Require(shape[0] >= 0 && splits[0] == 0 && splits[shape[0]] == count,
              "Splits must start with 0 and end with the number of values, ", count);
    }

    const compute::Indices given = IndicesOf(inputs[0]);
    ids.reserve(count);
    starts.reserve(Allocatable(Product(shape)) + 1);
    for (int64_t bag = 0, i = 0; bag < Product(shape); ++bag) {
      const int64_t end = tally.bags == Bagging::kRagged ? splits[bag + 1] : i + bag_size;
      Require(end >= i && end <= count, "Splits must not decrease");
      for (; i < end; ++i) {
        Require(given[i] >= 0 || tally.bags == Bagging::kEach, "Input arr must be non-negative!");
        if (given[i] >= 0 && given[i] < depth) ids.push_back(given[i]);
      }
      if (const auto first = ids.begin() + starts.back(); tally.binary) {
        std::sort(first, ids.end());
        ids.erase(std::unique(first, ids.end()), ids.end());
      }
      starts.push_back(std::ssize(ids));
    }
  }

  int64_t bags() const { return std::ssize(starts) - 1; }

  Dims ShapeWith(int64_t width) const {
    Dims wide = shape;
    wide.push_back(width);
    return wide;
  }

  Tensor Counts(const Context& context) const {
    Tensor counts = Zeros(context, DType::kFloat, ShapeWith(depth));
    for (int64_t bag = 0; bag < bags(); ++bag) {
      for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i)
        ++counts.as<float>()[bag * depth + ids[i]];
    }
    return counts;
  }

  Dims shape;  // Of the bags.
  const int64_t depth;
  std::vector<int64_t> ids;
  std::vector<int64_t> starts = {0};
};

// Without branches, which the values would make unpredictable.
int32_t BucketOf(std::span<const float> boundaries, float value) {
  size_t first = 0;
  for (size_t count = boundaries.size() + 1; count > 1; count -= count / 2)
    first += value < boundaries[first + count / 2 - 1] ? 0 : count / 2;
  return static_cast<int32_t>(first);
}

}  // namespace

Operator Make(const schema::Bucketize& bucketize) {
  return [bucketize](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor values = ToFloat(context, inputs[0]);
    const Tensor& buckets = outputs[0] = Tensor::Allocate(context, DType::kInt32, values.shape);
    context.ParallelRanges(values.size(), 20, [&](Range some) {
      for (int64_t i = some.begin; i < some.end; ++i)
        buckets.as<int32_t>()[i] = BucketOf(bucketize.boundaries, values.as<float>()[i]);
    });
  };
}

Operator Make(const schema::Tally& tally) {
  return [tally](const Context& context, Inputs inputs, Outputs outputs) {
    outputs[0] = Tallied(tally, inputs).Counts(context);
  };
}

Operator Make(const schema::TallyProduct& product) {
  const Operator multiply = Make(schema::MatMul{});
  return [product, multiply](const Context& context, Inputs inputs, Outputs outputs) {
    const Tallied tallied(product.tally, inputs);
    const Tensor &matrix = inputs[inputs.size() - 2], &magnitude = inputs.back();
    Require(matrix.dtype == DType::kFloat && matrix.rank() == 2 &&
                matrix.shape[0] == tallied.depth && magnitude.dtype == DType::kFloat &&
                magnitude.rank() == 0,
            "Matrix size-incompatible: ", tallied.ShapeWith(tallied.depth), ", ", matrix.shape);
    const int64_t width = matrix.shape[1];
    if (!std::isfinite(*magnitude.as<float>())) {
      Tensor operands[] = {tallied.Counts(context), matrix};
      return multiply(context, operands, outputs);
    }
    outputs[0] = Tensor::Allocate(context, DType::kFloat, tallied.ShapeWith(width));
    const compute::Bags bags = {.table = matrix.as<float>(),
                                .table_rows = tallied.depth,
                                .width = width,
                                .ids = {tallied.ids.data(), true},
                                .bag_size = std::ssize(tallied.ids) / std::ssize(tallied.starts),
                                .starts = tallied.starts.data()};
    if (width > 0) compute::LookUp(context, {&bags, 1}, tallied.bags(), outputs[0].as<float>());
  };
}

}  // namespace zentf::steps
