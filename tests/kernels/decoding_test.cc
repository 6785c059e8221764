// Rotary embeddings, gated products, updates in place, and random draws.
#include <algorithm>

#include "engine/compute/reductions/sampling.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

Array Indices(const Dims& shape, const std::vector<double>& values) {
  return Array(shape, values).As(DType::kInt32);
}

void CheckRotary(const Dims& shape, const Dims& table) {
  const Array x = Uniform(shape), cosines = Uniform(table), sines = Uniform(table);
  const int64_t half = shape.back() / 2;
  Array turned(shape);
  for (int64_t i = 0; i < x.size(); ++i)
    turned[i] = i % (2 * half) < half ? -x[i + half].value : x[i - half].value;
  const Array across = Tail().Then(Opcode::kMul, sines).After(turned);
  Check(schema::Rotary{}, {x, cosines, sines},
        {Tail().Then(Opcode::kMul, cosines).Then(Opcode::kAdd, across).After(x)});
}

TEST(Rotary, EveryTailAndEveryWayToBroadcast) {
  for (int64_t half = 1; half <= 33; ++half) {
    CheckRotary({2, 3, 2, 2 * half},
                {half & 1 ? 2 : 1, half & 2 ? 3 : 1, half & 4 ? 2 : 1, 2 * half});
  }
  CheckRotary({700, 3, 64}, {700, 1, 64});
  CheckRotary({0, 4}, {4});
  CheckRejects(schema::Rotary{}, {Array({2, 3}), Array({3}), Array({3})}, {"[2,3]"});
}

TEST(GatedMatMul, EveryTailOfRowsAndColumns) {
  for (int64_t columns = 1; columns <= 70; ++columns) {
    const bool large = columns % 23 == 0;
    const int64_t width = large ? 9 * columns : columns, depth = large ? 300 : Between(1, 20);
    const Array a = Uniform({large ? OneOf({1, 50}) : Between(1, 15), depth});
    const Array gate_weights = Weight(Uniform({depth, width}));
    const Array weights = Weight(Uniform({depth, width}));
    const Tail opening = Tail().Then(Opcode::kAdd, Uniform({width})).Then(Opcode::kSwish);
    const Array gate = opening.After(reference::MatMul(a, gate_weights));
    const Tail closing = Tail().Then(Opcode::kAdd, Uniform({width})).Then(Opcode::kMul, gate);
    Check(schema::GatedMatMul{{.epilogue = opening.formula}, {.epilogue = closing.formula}},
          {a, gate_weights, opening.inputs[0], weights, closing.inputs[0]},
          {closing.After(reference::MatMul(a, weights))});
  }
}

TEST(Update, ClampsItsStartAndKeepsTheRest) {
  for (int64_t width = 1; width <= 33; ++width) {
    const Array target = Integers({5, 40}), update = Integers({2, width});
    const int64_t row = Between(-2, 6), column = Between(-2, 42);
    Array expected = target;
    for (int64_t i = 0; i < update.size(); ++i) {
      expected[(std::clamp<int64_t>(row, 0, 3) + i / width) * 40 +
               std::clamp<int64_t>(column, 0, 40 - width) + i % width] = update[i];
    }
    Check(schema::Update{}, {target, update, Indices({2}, {1.0 * row, 1.0 * column})}, {expected});
  }
  CheckRejects(schema::Update{}, {Array({2}), Array({3}), Indices({1}, {0})}, {"[3]", "[2]"});
}

TEST(Update, WritesInPlaceAndFollowsTheLargestValue) {
  const steps::Operator update = executor::MakeOperator(schema::Update{});
  ForEachBackEnd([&] {
    steps::Tensor cache = Place(Array({37}, -2), Placement::kWritable);
    const void* memory = cache.data;
    for (const auto& [value, largest] : {std::pair(1.0, 2.0), {-7, 7}, {kNan, kInf}, {0, kInf}}) {
      steps::Tensor inputs[] = {std::move(cache), Place(Array({1}, value)),
                                Place(Indices({1}, {9}))};
      update(Context(), inputs, {&cache, 1});
      EXPECT_EQ(cache.data, memory);
      EXPECT_EQ(cache.magnitude(), largest);
    }
    steps::Tensor scaled;
    executor::MakeOperator(schema::Elementwise{Tail().Then(Opcode::kMul, 2).formula})(
        Context(), {&cache, 1}, {&scaled, 1});
    EXPECT_EQ(scaled.data, memory);
    EXPECT_EQ(scaled.magnitude(), std::nullopt);
  });
}

TEST(Scatter, FromALaterAxisUpdatesEachHeadAlike) {
  const auto places = [](double first) { return Array({2, 1}, {first, 0}).As(DType::kInt64); };
  const Array cache({2, 3, 1}, {1, 2, 3, 4, 5, 6}), rows({2, 2, 1}, {10, 20, 30, 40});
  Check(schema::Scatter{false, 1}, {cache, places(2), rows},
        {Array({2, 3, 1}, {20, 2, 10, 40, 5, 30})});
  Check(schema::Scatter{true, 1}, {cache, places(0), rows},
        {Array({2, 3, 1}, {31, 2, 3, 74, 5, 6})});
  CheckRejects(schema::Scatter{false, 1}, {cache, places(3), rows}, {"[3]"});
  CheckRejects(schema::Scatter{false, 1}, {cache, places(0), Array({3, 2, 1})}, {"[3,2,1]"});
  CheckRejects(schema::Scatter{false, 3}, {cache, places(0), rows}, {"[2,3,1]"});
}

TEST(Multinomial, DrawsInProportionAndNeverWhatIsMasked) {
  const float logits[] = {0, -INFINITY, std::log(3.0F), NAN};
  std::vector<int64_t> drawn(40000);
  compute::Philox random(1, 2, 0);
  compute::Draw(logits, random, drawn);
  EXPECT_NEAR(std::ranges::count(drawn, 0), 10000, 400);
  EXPECT_EQ(std::ranges::count(drawn, 0) + std::ranges::count(drawn, 2), 40000);
}

TEST(Multinomial, AnyThreadCanEnterTheStream) {
  compute::Philox whole(5, -6, 0);
  for (int64_t skipped = 0; skipped < 9; ++skipped)
    EXPECT_EQ(compute::Philox(5, -6, skipped).Uniform(), whole.Uniform());
}

}  // namespace
}  // namespace zentf::test
