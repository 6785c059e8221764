#include "engine/compute/recurrent/recurrent.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {
namespace {

// Without its outputs.
compute::Recurrence RecurrenceOf(const schema::Recurrent& recurrent, Tensors inputs,
                                 const Dims& lengths) {
  const Tensor &x = inputs[0], &weights = inputs[1], &bias = inputs[2];
  Require(x.rank() == 3 && weights.rank() == 3 &&
              (weights.shape[0] == 1 || weights.shape[0] == 2) &&
              weights.shape[1] == recurrent.cell.gates() * weights.shape[2] &&
              x.shape[2] == weights.shape[0] * weights.shape[1] &&
              bias.shape == Dims{weights.shape[0], weights.shape[2]},
          "A recurrent layer's sums ", x.shape, ", weights ", weights.shape, " and bias ",
          bias.shape, " do not fit");
  Require(inputs[3].shape == Dims{x.shape[1]}, "There must be ", x.shape[1], " lengths, not ",
          inputs[3].shape);
  for (const int64_t length : lengths)
    Require(length >= 0 && length <= x.shape[0], "The length ", length, " is not in [0, ",
            x.shape[0], "]");
  return {recurrent.cell,   recurrent.reversed, x.shape[0],       x.shape[1], weights.shape[0],
          weights.shape[2], x.as<float>(),      bias.as<float>(), lengths};
}

}  // namespace

Operator Make(const schema::Recurrent& recurrent) {
  return [recurrent](const Context& context, Inputs inputs, Outputs outputs) {
    for (Tensor& input : inputs.first(3)) {
      if (input.dtype != DType::kFloat) input = ToFloat(context, input);
    }
    const Dims lengths = IntegersOf(inputs[3]);
    compute::Recurrence layer = RecurrenceOf(recurrent, inputs, lengths);
    const Dims shape = {layer.directions, layer.batch, layer.units};
    for (int state = 0; state < recurrent.cell.states(); ++state) {
      const Tensor first = ToFloat(context, inputs[schema::Recurrent::kFirstState + state]);
      Require(first.shape == shape, "A first state must be ", shape, ", not ", first.shape);
      outputs[1 + state] = Tensor::Allocate(context, DType::kFloat, shape);
      std::copy_n(first.as<float>(), first.size(), outputs[1 + state].as<float>());
    }
    outputs[0] =
        Tensor::Allocate(context, DType::kFloat, {layer.steps, shape[0], shape[1], shape[2]});
    if (outputs[0].size() == 0) return;
    layer.out = outputs[0].as<float>();
    layer.h = outputs[1].as<float>();
    if (outputs.size() > 2) layer.c = outputs[2].as<float>();

    const auto pack = [&] { return PackRecurrent(context, layer, inputs[1].as<float>()); };
    compute::PackedForms* const forms = inputs[1].forms();
    if (forms == nullptr) return Recur(context, layer, pack());
    Recur(context, layer,
          forms->Get(context,
                     {compute::PackedForms::Key::Layout::kTransposed, PackedPartsOf(layer)}, pack));
  };
}

}  // namespace zentf::steps
