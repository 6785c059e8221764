#include "engine/schema/module.h"

#include <variant>

namespace zentf::schema {

bool IsUpdatedInParts(const Program& program, State state) {
  enum Likeness : uint8_t { kOther, kSame, kUpdated };
  std::vector<Likeness> values(program.inputs, kOther);
  values[state.input] = kSame;
  for (const Step& step : program.steps) {
    const auto* layout = std::get_if<Layout>(&step.operation);
    const bool updates = std::holds_alternative<Update>(step.operation) ||
                         std::holds_alternative<Scatter>(step.operation);
    const bool relabels = std::holds_alternative<Squeeze>(step.operation) ||
                          (layout != nullptr && (layout->kind == Layout::Kind::kReshape ||
                                                 layout->kind == Layout::Kind::kExpandDims));
    const Likeness source = updates || relabels ? values[step.inputs[0]] : kOther;
    values.insert(values.end(), step.outputs, updates && source != kOther ? kUpdated : source);
  }
  return values[program.results[state.result]] == kUpdated;
}

}  // namespace zentf::schema
