#include "engine/executor/states.h"

#include <optional>
#include <vector>

#include "engine/base/error.h"
#include "engine/steps/undo_log.h"

namespace zentf::executor {

void RunWithStates(const Context& context, const Executable& executable, const Binding& binding,
                   std::span<const schema::State> states, std::span<const Tensor> inputs,
                   Outputs outputs) {
  std::vector<steps::UndoLog> logs(states.size());
  Executable::Execution execution = executable.Begin(inputs);
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor& state = inputs[states[i].input];
    if (state.size() > 0) execution.frame[states[i].input] = state.Lent(logs[i]);
  }
  executable.Continue(context, binding, execution, outputs, [] { return false; });

  // A result may be a view of a state, as the old value is if a program returns that.
  for (const auto [input, result] : states) {
    const Tensor& state = inputs[input];
    Require(outputs[result].IsLike(state), "A state of shape ", state.shape,
            " cannot take a value of shape ", outputs[result].shape, " or of another type");
    for (int32_t i = 0; i < std::ssize(outputs); ++i) {
      if (i != result && outputs[i].LiesIn(state)) outputs[i] = steps::CopyOf(context, outputs[i]);
    }
  }
  for (steps::UndoLog& log : logs) log.Commit();
  for (const auto [input, result] : states) {
    const Tensor &state = inputs[input], &next = outputs[result];
    if (next.data != state.data)
      steps::CopyBytes(context, state.data, next.data, static_cast<int64_t>(state.bytes()));
  }
  for (const auto [input, result] : states) {
    const std::optional<float> magnitude = outputs[result].magnitude();
    outputs[result] = inputs[input];
    outputs[result].NoteMagnitude(magnitude);
  }
}

}  // namespace zentf::executor
