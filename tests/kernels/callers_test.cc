// One program with many callers, as in a server. This is what ThreadSanitizer is run for.
#include <latch>
#include <thread>

#include "tensorflow_plugin/executor/region.h"
#include "tensorflow_plugin/runtime/context.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

// Each caller has a batch size of its own, and all start before any weight is packed.
TEST(Callers, EachGetsItsOwnAnswerFromAColdProgram) {
  constexpr int kCallers = 8;
  const Tail relu = Tail().Then(Opcode::kRelu);
  const schema::Program program = {
      .inputs = 2,
      .steps = {{"weights", schema::Weights{{1, {}, {0}}}, {1}},
                {"first", schema::MatMul{.epilogue = relu.formula}, {0, 2}},
                {"second", schema::MatMul(), {3, 2}}},
      .results = {4},
      .batching = {{0}, 2}};
  const Array weights = Integers({96, 96});
  const steps::Tensor shared = Place(weights);
  for (const int budget : {2, 3 * kCallers}) {
    executor::Region region({{{{}, program}}});
    std::latch ready(kCallers);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < kCallers; ++caller) {
      const Array x = Integers({1 + 5 * caller, 96});
      const Array expected = reference::MatMul(relu.After(reference::MatMul(x, weights)), weights);
      callers.emplace_back([&, expected, own = Place(x)] {
        ready.arrive_and_wait();
        for (int call = 0; call < 50; ++call) {
          steps::Tensor inputs[] = {own, shared}, output;
          region.Run(Caller(budget).context(), inputs, {&output, 1});
          ASSERT_TRUE(Matches(output, expected));
        }
      });
    }
  }
}

}  // namespace
}  // namespace zentf::test
