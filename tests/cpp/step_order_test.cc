#include "engine/executor/step_order.h"

#include <gtest/gtest.h>

#include <string>

namespace zentf::executor {
namespace {

// The steps' names in their order, with a + between two that run side by side. A capital is a loop.
std::string Order(const std::vector<std::pair<char, std::vector<int32_t>>>& steps) {
  schema::Program program = {1, {}, {}};
  for (const auto& [name, inputs] : steps) {
    program.steps.push_back({{name}, schema::Softmax(), inputs});
    if (name < 'a') program.steps.back().operation = schema::Loop();
  }
  std::string order;
  for (const PlacedStep& placed : OrderSteps(program)) {
    order += placed.step->name + (placed.beside_next ? "+" : "");
  }
  return order;
}

TEST(StepOrder, IndependentLoopsArePaired) {
  EXPECT_EQ(Order({{'A', {0}}, {'x', {1}}, {'y', {0}}, {'B', {3}}, {'z', {2, 4}}}), "yA+Bxz");
  EXPECT_EQ(Order({{'A', {0}}, {'B', {0}}, {'C', {1, 2}}, {'D', {1, 2}}}), "A+BC+D");
}

TEST(StepOrder, ALoopThatNeedsAnotherWaitsForIt) {
  EXPECT_EQ(Order({{'A', {0}}, {'x', {1}}, {'B', {2}}}), "AxB");
  EXPECT_EQ(Order({{'A', {0}}, {'B', {1}}, {'C', {1}}}), "AB+C");
}

}  // namespace
}  // namespace zentf::executor
