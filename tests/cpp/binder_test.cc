// Which weights are derived again, and which are let go.
#include "engine/executor/binder.h"

#include <gtest/gtest.h>

#include <vector>

#include "engine/executor/trace.h"

namespace zentf::test {
namespace {

using executor::Tensor;

// Binds the negatives of two weights.
class Binder : public testing::Test {
 protected:
  static Tensor Filled(float value) {
    Tensor tensor = Tensor::Allocate(Context(), DType::kFloat, {64});
    std::fill_n(tensor.as<float>(), tensor.size(), value);
    return tensor;
  }

  static executor::Executable Negatives() {
    const schema::Elementwise negate = {{{Opcode::kNeg, {Operand::Input(0)}}}};
    const schema::Weights weights = {{1, {{"", negate, {0}}}, {1}}};
    return executor::Executable({2, {{"", weights, {0}}, {"", weights, {1}}}, {2, 3}});
  }

  // Checks the binding, and gives how many recipes had to run for it.
  static uint64_t Derivations(executor::Binder& binder, const Tensor& a, const Tensor& b) {
    const size_t op = schema::Operation(schema::Elementwise()).index();
    const uint64_t before = executor::CallsOf(op);
    const Tensor inputs[] = {a, b};
    const executor::Bound bound = binder.Bind(Context(), inputs);
    for (const int i : {0, 1})
      EXPECT_EQ(bound->binding->values[i].as<float>()[63], -inputs[i].as<float>()[63]);
    return executor::CallsOf(op) - before;
  }

  executor::Binder binder_{Negatives()};
  Tensor a_ = Filled(1), b_ = Filled(2);
};

TEST_F(Binder, DerivesOnlyWhatAnUpdateOutdatesAndLetsTheOldGo) {
  EXPECT_EQ(Derivations(binder_, a_, b_), 2);
  EXPECT_EQ(Derivations(binder_, a_, b_), 0);
  const std::weak_ptr<void> old = b_.owner;
  b_ = Filled(3);
  EXPECT_EQ(Derivations(binder_, a_, b_), 1);
  EXPECT_TRUE(old.expired());
}

TEST_F(Binder, AHitCountsNoSharedReferenceAndAnUpdateEmptiesTheWorkspacesCopies) {
  for (int call = 0; call < 2; ++call) Derivations(binder_, a_, b_);
  const std::weak_ptr<void> old = b_.owner;
  {
    const Tensor inputs[] = {a_, b_};
    const std::weak_ptr binding = binder_.Bind(Context(), inputs)->binding;
    const auto references = binding.use_count();
    const executor::Bound under_way = binder_.Bind(Context(), inputs);
    EXPECT_EQ(binding.use_count(), references);
    b_ = Filled(3);
    EXPECT_EQ(Derivations(binder_, a_, b_), 1);
  }
  EXPECT_EQ(Derivations(binder_, a_, Filled(4)), 1);
  EXPECT_TRUE(old.expired());
}

TEST_F(Binder, KeepsSetsThatComeInTurn) {
  const Tensor others[] = {Filled(3), Filled(4), Filled(5)};
  uint64_t derivations = 0;
  for (int call = 0; call < 30; ++call) derivations += Derivations(binder_, a_, others[call % 3]);
  EXPECT_EQ(derivations, 4);
}

TEST_F(Binder, KeepsABoundedNumberOfSets) {
  std::vector<Tensor> history;
  for (int call = 0; call < 100; ++call)
    Derivations(binder_, a_, history.emplace_back(Filled(call)));
  EXPECT_LE(std::count_if(history.begin(), history.end(),
                          [](const Tensor& each) { return each.owner.use_count() > 1; }),
            16);
}

TEST_F(Binder, StopsHoldingAWeightThatAlwaysChangesUntilItSettles) {
  int held = 0;
  for (int call = 0; call < 200; ++call) {
    b_ = Filled(call);
    EXPECT_EQ(Derivations(binder_, a_, b_), call == 0 ? 2 : 1);
    held += b_.owner.use_count() > 1;
  }
  EXPECT_LT(held, 12);
  for (int call = 0; call < 66; ++call) Derivations(binder_, a_, b_);
  EXPECT_EQ(Derivations(binder_, a_, b_), 0);
}

TEST_F(Binder, ThatIsNotCalledAgainLosesWhatIsOutdatedAndKeepsTheRest) {
  executor::Binder idle(Negatives());
  for (int call = 0; call < 2; ++call) Derivations(idle, a_, b_);
  const std::weak_ptr<void> old = b_.owner;
  b_ = Filled(3);
  EXPECT_EQ(Derivations(binder_, Filled(4), b_), 2);
  EXPECT_TRUE(old.expired());
  EXPECT_EQ(Derivations(idle, a_, b_), 0);
}

TEST_F(Binder, TakesOverNoPartFromAnotherWithoutCheckingIt) {
  executor::Binder other(Negatives());
  Derivations(other, a_, b_);
  a_.as<float>()[63] = 9;
  EXPECT_EQ(Derivations(binder_, a_, b_), 1);
}

TEST_F(Binder, FollowsAWriteThatIsReported) {
  Derivations(binder_, a_, b_);
  b_.as<float>()[63] = 9;
  executor::HeldWeight::NoteWrite(b_.as<float>() + 63, sizeof(float));
  EXPECT_EQ(Derivations(binder_, a_, b_), 1);
}

TEST_F(Binder, WatchesMemoryThatMayChangeUnseen) {
  executor::Binder watchful(Negatives(), {.may_change = [](const Tensor&) { return true; }});
  EXPECT_EQ(Derivations(watchful, a_, b_), 2);
  EXPECT_EQ(Derivations(watchful, a_, b_), 0);
  a_.as<float>()[63] = 9;
  EXPECT_EQ(Derivations(watchful, a_, b_), 1);
}

}  // namespace
}  // namespace zentf::test
