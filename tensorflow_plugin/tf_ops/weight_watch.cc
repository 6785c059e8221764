#include "tensorflow_plugin/tf_ops/weight_watch.h"

#include <algorithm>
#include <bit>

#include "engine/base/error.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

Operator MakeWatch(const tf::Attributes& /*attributes*/) {
  return [](const Context& context, Inputs inputs, Outputs outputs) {
    const size_t count = inputs.size() / 2;
    Require(inputs.size() == 2 * count, "Each variable needs its value");
    outputs[0] = Tensor::Allocate(context, DType::kInt64, {});
    *outputs[0].as<int64_t>() = std::bit_cast<int64_t>(
        WeightWatch::Of(context, inputs.first(count), inputs.last(count)).release());
  };
}

}  // namespace

std::unique_ptr<WeightWatch> WeightWatch::Of(const Context& context,
                                             std::span<const Tensor> handles,
                                             std::span<const Tensor> values) {
  auto result = std::make_unique<WeightWatch>();
  for (size_t i = 0; i < handles.size(); ++i) {
    const auto watch = tf::VariableWatch::Of(HandleOf(handles[i]), HandleOf(values[i]));
    if (!watch) return nullptr;
    result->variables_.push_back(
        {handles[i], *watch, executor::HeldWeight::Of(context, values[i], TensorFlowMemory())});
  }
  return result;
}

bool WeightWatch::AreUnchanged() const {
  const Context context;
  const executor::HeldWeight::Call call = {context, {}, rounds_++};
  for (const Variable& variable : variables_) variable.value->Prefetch();
  return std::ranges::all_of(variables_, [&](const Variable& variable) {
    return variable.watch.IsUnchanged() && variable.value->Check(call, {});
  });
}

void RegisterWatchVariables() {
  constexpr const char* kOp = "_ZentfWatchVariables";
  tf::RegisterOp({.name = kOp,
                  .inputs = {"variables: N * resource", "values: T"},
                  .outputs = {"address: int64"},
                  .attributes = {"N: int >= 1", "T: list(type)"},
                  .stateful = true});
  RegisterKernel<MakeWatch>(kOp);
}

}  // namespace zentf::tf_ops
