#include "engine/executor/step_order.h"

#include <algorithm>
#include <unordered_set>
#include <variant>

namespace zentf::executor {
namespace {

bool IsLoop(const PlacedStep& placed) {
  return std::holds_alternative<schema::Loop>(placed.step->operation);
}

}  // namespace

std::vector<PlacedStep> OrderSteps(const schema::Program& program) {
  std::vector<PlacedStep> order;
  int32_t value = program.inputs;
  for (const schema::Step& step : program.steps) {
    order.push_back({&step, value});
    value += step.outputs;
  }
  for (auto first = std::find_if(order.begin(), order.end(), IsLoop); first != order.end();) {
    const auto second = std::find_if(first + 1, order.end(), IsLoop);
    if (second == order.end()) break;

    // What needs the first loop moves behind the second, unless the second needs it too.
    std::unordered_set<int32_t> waiting;
    std::vector<PlacedStep> before, after;
    const auto waits = [&](const PlacedStep& placed) {
      return std::any_of(placed.step->inputs.begin(), placed.step->inputs.end(),
                         [&](int32_t input) { return waiting.contains(input); });
    };
    for (auto placed = first; placed != second; ++placed) {
      const bool late = placed == first || waits(*placed);
      (late ? after : before).push_back(*placed);
      for (int32_t i = 0; late && i < placed->step->outputs; ++i) {
        waiting.insert(placed->first_value + i);
      }
    }
    if (waits(*second)) {
      first = second;
      continue;
    }
    after[0].beside_next = true;
    after.insert(after.begin() + 1, *second);
    std::copy(after.begin(), after.end(), std::copy(before.begin(), before.end(), first));
    first = std::find_if(second + 1, order.end(), IsLoop);
  }
  return order;
}

}  // namespace zentf::executor
