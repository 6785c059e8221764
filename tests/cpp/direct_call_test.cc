// The direct call, through the functions that Python uses, on variables that imitate TensorFlow's.
#include "tensorflow_plugin/tf_ops/direct_call.h"

#include <gtest/gtest.h>

#include <deque>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

#include "tensorflow_plugin/direct_call_api.h"
#include "tests/cpp/fake_tensorflow.h"

namespace zentf::test {
namespace {

// A trace of `gather(table, ids) @ weights`, whose result the function returns twice.
class CompiledLookup {
 public:
  static constexpr int kWordsOfResult = 12;
  using Words = std::array<int64_t, 2 * kWordsOfResult>;

  CompiledLookup(fake::Variable& table, fake::Variable& weights)
      : table_(table), weights_(weights) {
    const steps::Tensor handles[] = {table.handle(), weights.handle()};
    using Kind = region_op::Feed::Kind;
    wiring_ = {.mark = tf_ops::DirectCall::Open(handles),
               .feeds = {{Kind::kVariable, 0}, {Kind::kArgument, 0}, {Kind::kVariable, 1}},
               .results = {0, 0}};
    address_ = reinterpret_cast<intptr_t>(zentf_private_find(wiring_.mark));
  }
  ~CompiledLookup() { zentf_private_close(wiring_.mark); }

  int64_t mark() const { return wiring_.mark; }

  // What the region's kernel does. These give the first element of the result.
  float RunInTensorFlow(int32_t id) {
    const fake::Value table = table_.Read(), weights = weights_.Read();
    const steps::Tensor inputs[] = {
        fake::AsInput(table), {DType::kInt32, {1}, &id, nullptr}, fake::AsInput(weights)};
    steps::Tensor output;
    region_->Run(Caller(1).context(), inputs, {&output, 1});
    tf_ops::DirectCall::Find(wiring_.mark)->Offer(region_, wiring_, inputs);
    return *output.as<float>();
  }

  std::optional<float> RunDirectly(int32_t id) const {
    Words words = {};
    if (!Call({id}, words)) return std::nullopt;
    std::vector<float> result(words[3] * words[4]);
    zentf_private_copy(words.data(), 0, result.data());
    zentf_private_discard(words.data(), 2);
    return result[0];
  }

  float Run(int32_t id) {
    const std::optional<float> result = RunDirectly(id);
    return result ? *result : RunInTensorFlow(id);
  }

  bool Call(std::vector<int32_t> ids, Words& words, DType dtype = DType::kInt32,
            int64_t results = 2) const {
    const int64_t call[] = {address_, 1, results, static_cast<int64_t>(dtype), 1, std::ssize(ids)};
    void* const data[] = {ids.data()};
    return zentf_private_call(call, data, words.data()) == 0;
  }

 private:
  static schema::Module MakeRegion() {
    const schema::Program program = {
        .inputs = 3,
        .steps = {{"weights", schema::Weights{{1, {}, {0}}}, {2}},
                  {"lookup", schema::Embedding{{schema::Lookup()}}, {0, 1}},
                  {"product", schema::MatMul(), {4, 3}}},
        .results = {5}};
    return {{{{}, program}}};
  }

  fake::Variable &table_, &weights_;
  const std::shared_ptr<executor::Model> region_ =
      std::make_shared<executor::Model>(MakeRegion(), tf_ops::TensorFlowMemory());
  region_op::Wiring wiring_;
  int64_t address_;
};

// With a table of `t` and weights of `w`, each element of the result is kColumns * t * w.
class DirectCalls : public testing::Test {
 protected:
  static constexpr int64_t kRows = 8192,
                           kColumns = 32;  // The table is large enough to be borrowed.

  static void SetUpTestSuite() { fake::InstallFunctions(); }

  void TearDown() override {
    call_.reset();
    EXPECT_EQ(fake::TF_ManagedBuffer::alive, 2);  // Those of the variables.
  }

  static fake::Value Weights(float number) {
    return fake::Value::Filled(kColumns, kColumns, number);
  }

  fake::Variable table_{fake::Value::Filled(kRows, kColumns, 1)};
  fake::Variable weights_{Weights(1)};
  std::optional<CompiledLookup> call_{std::in_place, table_, weights_};
};

TEST_F(DirectCalls, RunOnceTheRegionHasBeenOffered) {
  EXPECT_EQ(call_->RunDirectly(5), std::nullopt);
  EXPECT_EQ(call_->RunInTensorFlow(5), kColumns);
  EXPECT_EQ(call_->RunDirectly(5), kColumns);
}

TEST_F(DirectCalls, AreNotFoundOnceClosed) {
  const int64_t mark = call_->mark();
  EXPECT_NE(zentf_private_find(mark), nullptr);
  call_.reset();
  EXPECT_EQ(zentf_private_find(mark), nullptr);
}

TEST_F(DirectCalls, DeclineAfterAnUpdateUntilTheNextOffer) {
  for (const float number : {2, 3, 4}) {
    weights_.Assign(Weights(number));
    EXPECT_EQ(call_->RunDirectly(0), std::nullopt);
    EXPECT_EQ(call_->RunInTensorFlow(0), kColumns * number);
    EXPECT_EQ(call_->RunDirectly(0), kColumns * number);
  }
}

TEST_F(DirectCalls, DeclineWhatTensorFlowMustReject) {
  call_->Run(0);
  CompiledLookup::Words words = {};
  EXPECT_FALSE(call_->Call({kRows}, words));
  EXPECT_FALSE(call_->Call({0}, words, DType::kFloat));
  EXPECT_FALSE(call_->Call({0}, words, DType::kInt32, 1));
  EXPECT_EQ(words, CompiledLookup::Words());
  EXPECT_EQ(table_.references(), 1);
  EXPECT_EQ(call_->RunDirectly(kRows - 1), kColumns);
}

TEST_F(DirectCalls, GiveResultsThatAreEachFreedOnceAndOutliveTheCall) {
  call_->Run(0);
  const size_t before = LiveActivationBytes();
  CompiledLookup::Words words = {};
  ASSERT_TRUE(call_->Call(std::vector<int32_t>(100, 7), words));
  call_.reset();
  const int64_t* second = &words[CompiledLookup::kWordsOfResult];
  EXPECT_NE(words[1], second[1]);
  EXPECT_EQ(std::vector(second + 2, second + 5), (std::vector<int64_t>{2, 100, kColumns}));

  std::vector<float> copy(100 * kColumns);
  zentf_private_copy(words.data(), 1, copy.data());
  EXPECT_EQ(copy, std::vector<float>(copy.size(), kColumns));
  EXPECT_EQ(second[0], 0);
  for (int time = 0; time < 2; ++time) zentf_private_discard(words.data(), 2);
  EXPECT_EQ(LiveActivationBytes(), before);
}

TEST_F(DirectCalls, FollowATableWithoutHoldingIt) {
  call_->Run(0);
  const float* buffer = table_.data();
  for (const float number : {2, 3}) {
    table_.FillRow(9, number);
    EXPECT_EQ(table_.data(), buffer);
    EXPECT_EQ(call_->RunDirectly(9), kColumns * number);
  }
  table_.Assign(fake::Value::Filled(kRows, kColumns, 5));
  EXPECT_EQ(call_->RunDirectly(9), kColumns * 5);
  table_.Assign(fake::Value::Filled(4, kColumns, 6));
  EXPECT_EQ(call_->RunDirectly(3), std::nullopt);
  EXPECT_EQ(call_->Run(3), kColumns * 6);
}

TEST_F(DirectCalls, FollowAWriteToOneElementThroughAView) {
  call_->Run(0);
  const fake::Value view = weights_.Read();
  view.data()[kColumns * kColumns / 2] += 10;
  EXPECT_EQ(call_->RunDirectly(0), kColumns + 10);
}

TEST_F(DirectCalls, OfManyTracesHoldOneReferenceAndNoOutdatedWeights) {
  std::deque<CompiledLookup> traces;
  for (int i = 0; i < 3; ++i) traces.emplace_back(table_, weights_).Run(0);
  EXPECT_EQ(weights_.references(), 2);
  const int buffers = fake::TF_ManagedBuffer::alive;
  weights_.Assign(Weights(2));
  EXPECT_EQ(traces[1].Run(0), kColumns * 2);
  EXPECT_EQ(fake::TF_ManagedBuffer::alive, buffers);
  EXPECT_EQ(traces[0].Run(0), kColumns * 2);
}

// Row 1 is only ever filled with a power of 2 and the weights with a power of 3, so a call that
// mixed two values of either would give another number.
TEST_F(DirectCalls, FromManyThreadsSeeWholeUpdates) {
  constexpr int kThreads = 4;
  CompiledLookup other(table_, weights_);
  std::latch ready(kThreads + 1);
  std::atomic<int> running = kThreads;
  std::vector<std::jthread> callers;
  for (int i = 0; i < kThreads; ++i) {
    callers.emplace_back([&, &call = i % 2 == 0 ? *call_ : other] {
      ready.arrive_and_wait();
      for (int round = 0; round < 300; ++round) {
        const float product = call.Run(1) / kColumns;
        EXPECT_TRUE(product == 1 || product == 2 || product == 9 || product == 18) << product;
        std::this_thread::yield();
      }
      --running;
    });
  }
  ready.arrive_and_wait();
  for (int round = 0; running > 0; ++round) {
    table_.FillRow(1, 1 + round % 2);
    if (round % 16 == 0) weights_.Assign(Weights(round % 32 == 0 ? 9 : 1));
    std::this_thread::yield();
  }
  table_.FillRow(1, 4);
  weights_.Assign(Weights(3));
  EXPECT_EQ(call_->Run(1), kColumns * 12);
}

}  // namespace
}  // namespace zentf::test
