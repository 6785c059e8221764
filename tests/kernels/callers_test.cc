// One program with many callers, as in a server. This is what ThreadSanitizer is run for.
#include <unistd.h>

#include <functional>
#include <latch>
#include <optional>
#include <thread>

#include "engine/executor/model.h"
#include "engine/runtime/context.h"
#include "tests/cpp/machines.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

constexpr int64_t kWidth = 96;

// Two dense layers with the same weights, which claim so much work that any batch is sharded.
class Callers : public testing::Test {
 protected:
  schema::Module TwoLayers() const {
    const schema::Program program = {
        .inputs = 2,
        .steps = {{"weights", schema::Weights{{1, {}, {0}}}, {1}},
                  {"first", schema::MatMul{.epilogue = relu_.formula}, {0, 2}},
                  {"second", schema::MatMul(), {3, 2}}},
        .results = {4},
        .batching = {{0}, {.products = 1 << 22, .outputs = 2 * kWidth, .layers = 2}}};
    return {{{{}, program}}};
  }

  Array Expected(const Array& x) const {
    return reference::MatMul(relu_.After(reference::MatMul(x, weights_)), weights_);
  }

  steps::Tensor Call(executor::Model& region, const Seating& seating,
                     const steps::Tensor& x) const {
    steps::Tensor inputs[] = {x, shared_}, output;
    region.Run(Caller(seating).context(), inputs, {&output, 1});
    return output;
  }

  const Tail relu_ = Tail().Then(Opcode::kRelu);
  const Array weights_ = Integers({kWidth, kWidth});
  const steps::Tensor shared_ = Place(weights_);
};

// Each caller has a batch size of its own, and all start before any weight is packed. They pause
// for different times, so the others' teams keep changing.
TEST_F(Callers, ThatComeAndGoEachGetTheirOwnAnswer) {
  constexpr int kCallers = 8;
  for (const Seating& seating : {Machine(1, 2), Machine(3, 8), Whole(Ragged(3))}) {
    executor::Model region(TwoLayers());
    std::latch ready(kCallers);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < kCallers; ++caller) {
      const Array x = Integers({1 + 5 * caller * caller, kWidth});
      callers.emplace_back([&, caller, expected = Expected(x), own = Place(x)] {
        ready.arrive_and_wait();
        for (int call = 0; call < 30; ++call) {
          ASSERT_TRUE(Matches(Call(region, seating, own), expected));
          usleep(call * caller % 7 * 200);
        }
      });
    }
  }
}

// Acts as each step ends.
class Hook : public executor::StepListener {
 public:
  explicit Hook(std::function<void(std::string_view)> act) : act_(std::move(act)) {
    executor::StartListening(*this);
  }
  ~Hook() override { executor::StopListening(*this); }
  void OnStep(const executor::StepTiming& timing) override { act_(timing.node); }

 private:
  std::function<void(std::string_view)> act_;
};

TEST_F(Callers, ShardsLeaveTheirWorkersWithinAStepOfANewcomers) {
  const Seating seating = Machine(1, 2);
  executor::Model region(TwoLayers());
  const Array x = Integers({40, kWidth});
  Call(region, seating, Place(x));
  std::optional<Membership> newcomer;
  std::vector<std::thread::id> second_layers;
  const Hook hook([&](std::string_view node) {
    if (node == "first" && !newcomer) newcomer.emplace(seating);
    if (node == "second") second_layers.push_back(std::this_thread::get_id());
  });
  EXPECT_TRUE(Matches(Call(region, seating, Place(x)), Expected(x)));
  EXPECT_EQ(second_layers, std::vector(2, std::this_thread::get_id()));
}

}  // namespace
}  // namespace zentf::test
