// The operations that look along axes: softmax, reductions and normalisation.
#include "engine/compute/reductions/reduce.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/compute/reductions/group_norm.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {
namespace {

size_t FirstAxis(int32_t axis, int32_t axes, const Dims& shape) {
  const int64_t first = axis < 0 ? axis + std::ssize(shape) : axis;
  Require(first >= 0 && first + axes <= std::ssize(shape), "Invalid reduction dimension ", axis,
          " for an input of shape ", shape);
  return first;
}

}  // namespace

Operator Make(const schema::Softmax& softmax) {
  return [softmax](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& logits = inputs[0];
    Require(logits.rank() >= 1, "logits must have >= 1 dimension, got ", logits.shape);
    outputs[0] = ReuseOrAllocate(context, logits.shape, inputs);
    if (logits.size() == 0) return;
    const int64_t columns = logits.shape.back();
    compute::Softmax(context, logits.as<float>(), logits.size() / columns, columns, softmax.safe,
                     outputs[0].as<float>());
  };
}

Operator Make(const schema::Reduce& reduce) {
  return [reduce](const Context& context, Inputs inputs, Outputs outputs) {
    const std::span<const int64_t> dims = inputs[0].shape;
    const size_t first = FirstAxis(reduce.first_axis, reduce.axes, inputs[0].shape);
    const auto inner = dims.subspan(first + reduce.axes);
    Dims shape(dims.begin(), dims.begin() + static_cast<int64_t>(first));
    shape.resize(first + (reduce.keep_dims ? reduce.axes : 0), 1);
    shape.append(inner.begin(), inner.end());
    outputs[0] = Tensor::Allocate(context, DType::kFloat, shape);
    if (outputs[0].size() == 0) return;
    const int64_t count = Product(dims.subspan(first, reduce.axes));
    using Kind = schema::Reduce::Kind;
    compute::Reduce(context,
                    {Product(dims.first(first)), count, Product(inner), reduce.kind == Kind::kMax,
                     reduce.kind == Kind::kMean ? static_cast<float>(count) : 1},
                    inputs[0].as<float>(), outputs[0].as<float>());
  };
}

Operator Make(const schema::Norm& norm) {
  const Operator add =
      Make(schema::Elementwise{{{Opcode::kAdd, {Operand::Input(0), Operand::Input(1)}}}});
  return [norm, add](const Context& context, Inputs inputs, Outputs outputs) {
    Inputs terms = Take(inputs, norm.residual ? 2 : 1);
    if (terms[0].shape != terms.back().shape) {  // They broadcast, which the kernel does not do.
      add(context, terms, outputs);
      terms[0] = std::move(outputs[0]);
      terms = terms.first(1);
    }
    const Dims& shape = terms[0].shape;
    const size_t first = FirstAxis(norm.first_axis, norm.axes, shape);
    Require(first + norm.axes == shape.size(), "The graph was built for an input of rank ",
            first + norm.axes, ", but it has shape ", shape);
    Result result(context, shape, norm.epilogue, inputs);
    if (!result.empty()) {
      const int64_t count = Product(std::span(shape).subspan(first));
      compute::Normalize(
          context, {Product(shape) / count, count, shape.back(), norm.centred, norm.epsilon},
          result.epilogue(), terms[0].as<float>(),
          terms.size() == 2 ? terms[1].as<float>() : nullptr, result.Allocate(terms));
    }
    outputs[0] = result.Finish();
  };
}

Operator Make(const schema::GroupNorm& norm) {
  return [norm](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& x = inputs[0];
    Require(x.dtype == DType::kFloat && x.rank() >= 2 &&
                x.shape.back() % std::max<int64_t>(norm.groups, 1) == 0,
            "An input of shape ", x.shape, " does not divide into ", norm.groups, " groups");
    Result result(context, x.shape, norm.epilogue, inputs.subspan(1));
    if (!result.empty()) {
      const int64_t examples = x.shape[0], channels = x.shape.back();
      const int64_t groups =
          norm.groups == schema::GroupNorm::kEachChannel ? channels : norm.groups;
      compute::NormalizeGroups(
          context, {examples, x.size() / examples / channels, channels, groups, norm.epsilon},
          result.epilogue(), x.as<float>(), result.Allocate(inputs.first(1)));
    }
    outputs[0] = result.Finish();
  };
}

}  // namespace zentf::steps
