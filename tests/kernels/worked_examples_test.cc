// Small cases whose answers were worked out without the reference, and so also check it. Each shows
// a kind of fault that CPU back ends have had.
#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "engine/compute/products/matmul.h"
#include "engine/runtime/context.h"
#include "engine/steps/operator.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using Kind = schema::Conv::Kind;

void CheckConv(Kind kind, const schema::Window& window, const Array& image, const Array& filter,
               const Array& expected, const Tail& tail = {}) {
  const schema::Conv conv = {kind, window, {}, tail.formula};
  Check(conv, tail.Following({image, Weight(filter)}), {expected});
  EXPECT_TRUE(Matches(Place(expected), tail.After(reference::Conv(conv, image, filter))));
}

TEST(WorkedExample, GroupsImpliedByTheShapes) {
  CheckConv(Kind::kOrdinary, {}, Array({1, 1, 1, 4}, {1, 2, 3, 4}), Array({1, 1, 2, 2}, 1),
            Array({1, 1, 1, 2}, {4, 8}),
            Tail().Then(Opcode::kBiasAdd, Array({2}, 1)).Then(Opcode::kRelu));
}

TEST(WorkedExample, UnevenPadding) {
  CheckConv(Kind::kOrdinary, {.strides = {2, 2}, .pads = {0, 2, 1, 0}}, Array({1, 3, 3, 1}, 1),
            Array({3, 3, 1, 1}, 1), Array({1, 2, 1, 1}, {6, 2}));
}

TEST(WorkedExample, Dilation) {
  std::vector<double> ramp(25);
  std::iota(ramp.begin(), ramp.end(), 0);
  for (const Kind kind : {Kind::kOrdinary, Kind::kDepthwise}) {
    CheckConv(kind, {.dilations = {2, 2}}, Array({1, 5, 5, 1}, ramp), Array({2, 2, 1, 1}, 1),
              Array({1, 3, 3, 1}, {24, 28, 32, 44, 48, 52, 64, 68, 72}));
  }
}

TEST(WorkedExample, EmptyTensors) {
  CheckConv(Kind::kOrdinary, {.strides = {2, 2}, .same = true}, Array({0, 8, 8, 3}),
            Array({3, 3, 3, 5}), Array({0, 4, 4, 5}));
  const schema::Conv conv = {.window = {.same = true}, .epilogue = {}};
  Check(conv, {Array({1, 4, 4, 0}), Weight(Array({3, 3, 2, 5}, 1))}, {Array({1, 4, 4, 5})});
  Check(conv, {Array({1, 4, 4, 2}), Weight(Array({3, 3, 2, 0}))}, {Array({1, 4, 4, 0})});
  const Tail tail = Tail().Then(Opcode::kBiasAdd, Array({3}, {1, -2, 3})).Then(Opcode::kRelu);
  Check(schema::MatMul{.epilogue = tail.formula},
        tail.Following({Array({2, 0}), Weight(Array({0, 3}))}),
        {Array({2, 3}, {1, 0, 3, 1, 0, 3})});
}

TEST(WorkedExample, BFloat16OperandsGiveFloats) {
  Check(schema::MatMul{.precision = {.bfloat16 = true}, .epilogue = {}},
        {Array({33, 64}, 1), Weight(Array({64, 17}, 1).As(DType::kBFloat16))},
        {Array({33, 17}, 64)});
}

// Rows times depth times columns is 2^33.
TEST(WorkedExample, ProductTooLargeToCountIn32Bits) {
  constexpr int64_t kSide = 2048;
  steps::Tensor inputs[] = {steps::Tensor::Allocate(Context(), DType::kFloat, {kSide, kSide}), {}},
                output;
  std::fill_n(inputs[0].as<float>(), kSide * kSide, 1.0F);
  inputs[1] = inputs[0];
  const Caller caller(3);
  const double cycles = compute::ProductCycles(kSide, kSide, kSide);
  EXPECT_EQ(caller.context().TeamFor(cycles).ThreadsFor(cycles), 3);
  executor::MakeOperator(schema::MatMul())(caller.context(), inputs, {&output, 1});
  EXPECT_EQ(std::count(output.as<float>(), output.as<float>() + output.size(), 2048.0F),
            kSide * kSide);
}

// Untouched pages of the table cost no memory.
TEST(WorkedExample, RowsBeyond2To31Elements) {
  constexpr int64_t kRows = (int64_t{1} << 30) + 3, kBytes = kRows * 2 * sizeof(float);
  void* table = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (table == MAP_FAILED) GTEST_SKIP() << "this process may not map 8 GiB";
  const std::shared_ptr<void> owner(table, [](void* address) { munmap(address, kBytes); });
  static_cast<float*>(table)[2 * kRows - 2] = 5;
  static_cast<float*>(table)[2 * kRows - 1] = 7;
  using Lookup = schema::Lookup::Kind;
  for (const Lookup kind : {Lookup::kRows, Lookup::kBags}) {
    for (const DType id_type : {DType::kInt32, DType::kInt64}) {
      const Dims shape = kind == Lookup::kRows ? Dims{1} : Dims{1, 1};
      steps::Tensor inputs[] = {{DType::kFloat, {kRows, 2}, table, owner},
                                Place(Array(shape, kRows - 1).As(id_type))};
      steps::Tensor output;
      executor::MakeOperator(schema::Embedding{{{kind}}})(Context(), inputs, {&output, 1});
      EXPECT_TRUE(Matches(output, Array({1, 2}, {5, 7})));
    }
  }
}

TEST(WorkedExample, SoftmaxOfVeryNegativeScores) {
  Array expected({3, 2}, {0, 0, 1, 0, kNan, kNan});
  expected[0] = {0.7310586, 1e-6};
  expected[1] = {0.2689414, 1e-6};
  Check(schema::Softmax(), {Array({3, 2}, {-1000, -1001, 0, -kInf, -kInf, -kInf})}, {expected});
}

// A running sum in bfloat16 would stall at 256.
TEST(WorkedExample, SumsOf1024Terms) {
  Check(schema::Pool{true, {32, 32}, {}, {}}, {Array({1, 32, 32, 1}, 1)}, {Array({1, 1, 1, 1}, 1)});
  Check(schema::Softmax(), {Array({1024}, 3)}, {Array({1024}, 1.0 / 1024)});
  Check(schema::Embedding{{{schema::Lookup::Kind::kBags}}},
        {Array({1, 3}, 1), Array({1, 1024}).As(DType::kInt32)}, {Array({1, 3}, 1024)});
  Check(schema::MatMul{.precision = {.bfloat16 = true}, .epilogue = {}},
        {Array({5, 1024}, 1), Weight(Array({1024, 64}, 1))}, {Array({5, 64}, 1024)});
}

// Each is exact in float32 in the order written, and is not if it is regrouped or contracted.
TEST(WorkedExample, AnEpilogueKeepsItsOrder) {
  const auto check = [](float x, const Tail& tail, float expected) {
    Check(schema::MatMul{.epilogue = tail.formula},
          tail.Following({Array({40, 1}, x), Weight(Array({1, 3}, 1))}),
          {Array({40, 3}, expected)});
    Check(schema::Conv{Kind::kDepthwise, {}, {}, tail.formula},
          tail.Following({Array({1, 1, 40, 3}, x), Array({1, 1, 3, 1}, 1)}),
          {Array({1, 1, 40, 3}, expected)});
  };
  const auto each = [](float value) { return Array({3}, value); };
  check(1.7e9F, Tail().Then(Opcode::kSub, each(1.7e9F)).Then(Opcode::kMul, each(1.1F)), 0);
  check(1e30F, Tail().Then(Opcode::kSub, 1e30F).Then(Opcode::kMul, 1e10F), 0);
  check(1e8F, Tail().Then(Opcode::kAdd, Array({40, 3}, -1e8)).Then(Opcode::kBiasAdd, each(1)), 1);
  check(1e8F, Tail().Then(Opcode::kAdd, each(-1e8F)).Then(Opcode::kAdd, each(1)), 1);
  check(1e8F, Tail().Then(Opcode::kMul, each(1.1F)).Then(Opcode::kAdd, each(-1e8F * 1.1F)), 0);
  check(0x1p-100F, Tail().Then(Opcode::kMul, 0x1p100F).Then(Opcode::kMul, each(0x1p100F)),
        0x1p100F);
}

TEST(WorkedExample, LongSumsDoNotDrift) {
  constexpr int64_t kCount = 1 << 18;
  const auto near = [](const Dims& shape) {
    Array sums(shape, kCount * double{0.1F});
    for (Number& sum : sums.values) sum.error = 2e-5 * sum.value;
    return sums;
  };
  Check(schema::Embedding{{{schema::Lookup::Kind::kBags}}},
        {Array({1, 3}, 0.1F), Array({1, kCount}).As(DType::kInt32)}, {near({1, 3})});
  Check(schema::MatMul(), {Array({1, kCount}, 0.1F), Array({kCount, 1}, 1)}, {near({1, 1})});
}

}  // namespace
}  // namespace zentf::test
