#include "engine/executor/states.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "engine/base/error.h"
#include "engine/steps/copy.h"

namespace zentf::executor {

std::vector<int32_t> UpdatedInParts(const schema::Program& program,
                                    std::span<const schema::State> states) {
  // For each value, the input whose memory it would take over, or -1.
  std::vector<int32_t> origins(program.inputs);
  std::iota(origins.begin(), origins.end(), 0);
  for (const schema::Step& step : program.steps) {
    const bool updates = std::holds_alternative<schema::Update>(step.operation) ||
                         std::holds_alternative<schema::Scatter>(step.operation);
    const int32_t origin = updates ? origins[step.inputs[0]] : -1;
    origins.insert(origins.end(), step.outputs, origin);
  }
  std::vector<int32_t> inputs;
  for (const auto [input, result] : states) {
    if (origins[program.results[result]] == input) inputs.push_back(input);
  }
  return inputs;
}

void RunWithStates(const Context& context, const Executable& executable, const Binding& binding,
                   std::span<const schema::State> states, std::span<const int32_t> lent,
                   std::span<const Tensor> inputs, Outputs outputs) {
  Executable::Execution execution = executable.Begin(inputs);
  for (const int32_t index : lent) {
    const Tensor& input = inputs[index];
    execution.frame[index] = {input.dtype, input.shape, input.data,
                              std::shared_ptr<void>(input.data, [](void*) {}), true};
  }
  while (!executable.Continue(context, binding, execution, outputs)) {
  }

  // A result may be a view of a state, as the old value is if a program returns that.
  for (const auto [input, result] : states) {
    const Tensor& state = inputs[input];
    Require(outputs[result].IsLike(state), "A state of shape ", state.shape,
            " cannot take a value of shape ", outputs[result].shape, " or of another type");
    for (int32_t i = 0; i < std::ssize(outputs); ++i) {
      if (i != result && outputs[i].LiesIn(state)) outputs[i] = steps::CopyOf(context, outputs[i]);
    }
  }
  for (const auto [input, result] : states) {
    const Tensor &state = inputs[input], &next = outputs[result];
    if (next.data != state.data)
      steps::CopyBytes(context, state.data, next.data, static_cast<int64_t>(state.bytes()));
  }
}

}  // namespace zentf::executor
