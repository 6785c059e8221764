// When a write to a weight that we hold is found. The tests set the time, and wait for nothing.
#include "engine/executor/held_weight.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace zentf::test {
namespace {

using namespace std::chrono_literals;

TEST(Checksums, ShowEveryChangedBitAtAnyLength) {
  for (const size_t bytes : {1, 63, 64, 65, 4095, 4096, 4097}) {
    std::vector<char> memory(bytes);
    const executor::Checksums sums(Context(), memory);
    for (size_t at = 0; at < bytes; at += 1 + at / 100) {
      memory[at] ^= 1 << at % 8;
      EXPECT_FALSE(sums.AllMatch(Context())) << at << " of " << bytes;
      memory[at] = 0;
    }
    EXPECT_TRUE(sums.AllMatch(Context()) && sums.SampleMatches());
  }
  const executor::Checksums empty(Context(), {});
  EXPECT_TRUE(empty.AllMatch(Context()) && empty.SampleMatches() && empty.WindowMatches(0));
}

TEST(Checksums, ShowThatTwoPartsHaveChangedPlaces) {
  for (const int part : {1, 2, 4, 16}) {
    std::vector<int32_t> numbers(256);
    std::iota(numbers.begin(), numbers.end(), 0);
    const executor::Checksums sums(Context(), {reinterpret_cast<char*>(numbers.data()), 1024});
    std::swap_ranges(&numbers[0], &numbers[part], &numbers[part]);
    EXPECT_FALSE(sums.AllMatch(Context())) << part;
  }
}

TEST(Checksums, SampleALineThatIsNotAllZeros) {
  std::vector<char> memory(10'000);
  memory[5000] = 1;
  const executor::Checksums sums(Context(), memory);
  memory[5000] *= 2;
  EXPECT_FALSE(sums.SampleMatches());
}

TEST(Checksums, HaveEachBlockInTheWindowOnceIn1024Rounds) {
  for (const size_t blocks : {1, 3, 1500}) {
    std::vector<char> memory(blocks * 4096 - 5);
    const executor::Checksums sums(Caller(2).context(), memory);
    for (const size_t at : {size_t{0}, memory.size() - 1}) {
      memory[at] = 1;
      int found = 0;
      for (uint64_t round = 77; round < 77 + 1024; ++round) found += !sums.WindowMatches(round);
      EXPECT_EQ(found, 1) << at << " of " << blocks << " blocks";
      memory[at] = 0;
    }
  }
}

// The weight has the references of its variable, of our hold, and two of the call.
class HeldWeights : public testing::Test {
 protected:
  static constexpr int kSize = 4096, kUsualReferences = 4;
  static inline std::atomic<int_fast32_t> references;
  static inline bool busy;

  HeldWeights() {
    references = kUsualReferences;
    busy = false;
  }

  // A found write is remembered by its address, so no two tests may use the same.
  static steps::Tensor NewWeight() {
    static float memory[16][kSize];
    static int used = 0;
    float* data = memory[used++ % std::size(memory)];
    std::fill_n(data, kSize, 1);
    return {DType::kFloat, {kSize}, data, std::make_shared<int>()};
  }

  void Hold() {
    const executor::HostMemory host = {
        .hold = [](const steps::Tensor&) -> std::shared_ptr<void> {
          return std::make_shared<int>();
        },
        .counters =
            [](const steps::Tensor&) { return executor::HostMemory::Counters{&references}; },
        .is_busy = [] { return busy; },
        .references_per_input = 2};
    held_ = executor::HeldWeight::Of(Context(), inputs_[0], host);
  }

  bool Passes() { return held_->Check({Context(), inputs_, round_, now_}, inputs_[0]); }

  // Holds the weight, and finds a round in which the window lies away from the middle element.
  void SetUp() override {
    const executor::Checksums sums(Context(), {inputs_[0].as<char>(), inputs_[0].bytes()});
    ++middle();
    while (!sums.WindowMatches(round_)) ++round_;
    --middle();
    Hold();
  }

  void Settle() {
    now_ += 1min;
    ASSERT_TRUE(Passes());
  }

  float& middle() { return inputs_[0].as<float>()[kSize / 2]; }

  // Whether the next call reads all of the weight.
  bool FindsOneElement() {
    ++middle();
    if (!Passes()) return true;
    --middle();
    return false;
  }

  std::vector<steps::Tensor> inputs_ = {NewWeight()};
  std::shared_ptr<const executor::HeldWeight> held_;
  uint64_t round_ = 0;
  executor::HeldWeight::Clock::time_point now_ = executor::HeldWeight::Clock::now();
};

TEST_F(HeldWeights, AreReadWholeWhileAWriteMayBeUnderWay) {
  for (int call = 0; call < 100; ++call) ASSERT_TRUE(Passes());
  EXPECT_TRUE(FindsOneElement());
  EXPECT_FALSE(held_->Is(inputs_[0]));
}

TEST_F(HeldWeights, AreReadWholeOnceMoreHoweverLateTheNextCallIs) {
  ASSERT_TRUE(Passes());
  now_ += 1h;
  EXPECT_TRUE(FindsOneElement());
}

TEST_F(HeldWeights, OnceSettledAreOnlySampled) {
  Settle();
  EXPECT_FALSE(FindsOneElement());
  std::fill_n(inputs_[0].as<float>(), kSize, 2);
  EXPECT_FALSE(Passes());
}

TEST_F(HeldWeights, SettleMoreSlowlyAfterAWrite) {
  ASSERT_TRUE(FindsOneElement());
  Hold();
  now_ += 5s;
  ASSERT_TRUE(Passes());
  EXPECT_TRUE(FindsOneElement());
}

TEST_F(HeldWeights, AreReadWholeForAsLongAsAViewLives) {
  ++references;
  for (int call = 0; call < 100; ++call) Settle();
  EXPECT_TRUE(FindsOneElement());
}

TEST_F(HeldWeights, AreReadWholeOnceAfterAViewHasGone) {
  Settle();
  ++references;
  ASSERT_TRUE(Passes());
  --references;
  EXPECT_TRUE(FindsOneElement());
}

TEST_F(HeldWeights, TakeASecondInputAndOtherCallsForNoView) {
  Settle();
  references += 2;
  inputs_.push_back(inputs_[0]);
  EXPECT_FALSE(FindsOneElement());
  references += 2;
  busy = true;
  EXPECT_FALSE(FindsOneElement());
  busy = false;
  EXPECT_TRUE(FindsOneElement());
}

TEST_F(HeldWeights, IgnoreReferencesThatComeAndGoUntilOneStays) {
  Settle();
  for (int call = 0; call <= 20; ++call) {
    references = kUsualReferences + 1 - call % 2;
    ASSERT_TRUE(Passes());
  }
  EXPECT_FALSE(FindsOneElement());
  now_ += 2s;
  EXPECT_TRUE(FindsOneElement());
}

}  // namespace
}  // namespace zentf::test
