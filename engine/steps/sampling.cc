#include "engine/compute/reductions/sampling.h"

#include <utility>

#include "engine/base/error.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

int64_t ScalarIn(const Tensor& tensor, const char* fault) {
  Require(tensor.rank() == 0, fault, tensor.shape);
  return IntegerOf(tensor, "It");
}

}  // namespace

Operator Make(const schema::TopK& top) {
  return [top](const Context& context, Inputs inputs, Outputs outputs) {
    const bool has_integers = IsIntegral(inputs[0].dtype);
    const Tensor scores = has_integers ? Convert(context, inputs[0], DType::kInt64) : inputs[0];
    const int64_t k = ScalarIn(inputs[1], "k must be scalar, got shape ");
    Require(k >= 0, "Need k >= 0, got ", k);
    Require((has_integers || scores.dtype == DType::kFloat) && scores.rank() >= 1,
            "input must be >= 1-D, got shape ", scores.shape);
    const int64_t columns = scores.shape.back();
    Require(columns >= k, "input must have at least k columns. Had ", columns, ", needed ", k);
    Require(std::in_range<int32_t>(columns), "A row of ", columns, " scores is too long");
    Dims shape = scores.shape;
    shape.back() = k;
    Tensor values = Tensor::Allocate(context, scores.dtype, shape);
    const Tensor indices = Tensor::Allocate(context, DType::kInt32, shape);
    const auto select = [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const std::span<int32_t> best(indices.as<int32_t>() + row * k, k);
        if (has_integers) {
          const std::span<const int64_t> all(scores.as<int64_t>() + row * columns, columns);
          compute::SelectTop(all, best);
          for (int64_t i = 0; i < k; ++i) values.as<int64_t>()[row * k + i] = all[best[i]];
        } else {
          const std::span<const float> all(scores.as<float>() + row * columns, columns);
          compute::SelectTop(all, top.sorted, best);
          for (int64_t i = 0; i < k; ++i) values.as<float>()[row * k + i] = all[best[i]];
        }
      }
    };
    context.ParallelRanges(k > 0 ? indices.size() / k : 0,
                           0.5 * static_cast<double>(columns) + 100 * static_cast<double>(k),
                           select);
    outputs[0] = has_integers ? Convert(context, values, inputs[0].dtype) : std::move(values);
    outputs[1] = Convert(context, indices, top.dtype);
  };
}

Operator Make(const schema::Multinomial& multinomial) {
  return [multinomial](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& logits = inputs[0];
    Require(inputs[2].shape == Dims{2}, "seed must have shape [2], not ", inputs[2].shape);
    Require(logits.dtype == DType::kFloat && logits.rank() == 2,
            "logits should be a matrix, got shape ", logits.shape);
    const int64_t count = ScalarIn(inputs[1], "num_samples should be a scalar, got shape ");
    Require(count >= 0, "num_samples should be non-negative, got ", count);
    const int64_t columns = logits.shape[1];
    Require(columns > 0, "num_classes should be positive, got ", columns);
    const Tensor drawn = Tensor::Allocate(context, DType::kInt64, {logits.shape[0], count});
    const Dims seed = IntegersOf(inputs[2]);
    const auto draw = [&](Range rows) {
      compute::Philox random(seed[0], seed[1], rows.begin * count);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        compute::Draw(std::span(logits.as<float>() + row * columns, columns), random,
                      std::span(drawn.as<int64_t>() + row * count, count));
      }
    };
    context.ParallelRanges(count > 0 ? logits.shape[0] : 0,
                           20 * static_cast<double>(columns) + 100 * static_cast<double>(count),
                           draw);
    outputs[0] = Convert(context, drawn, multinomial.dtype);
  };
}

}  // namespace zentf::steps
