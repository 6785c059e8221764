// The best scores of each row, stored or straight from a product. Small integers make many ties.
#include <algorithm>
#include <numeric>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

Array Scalar(int64_t value) { return Array({}, value).As(DType::kInt32); }

// The values and their indices.
std::vector<Array> Best(const Array& scores, int64_t k) {
  const int64_t columns = scores.shape.back();
  Dims shape = scores.shape;
  shape.back() = k;
  Array values(shape), indices(shape);
  for (int64_t row = 0; row < scores.size() / columns; ++row) {
    std::vector<int64_t> order(columns);
    std::iota(order.begin(), order.end(), 0);
    const auto score = [&](int64_t i) { return scores[row * columns + i].value; };
    std::ranges::stable_sort(order, std::greater(), score);
    for (int64_t i = 0; i < k; ++i) {
      values[row * k + i] = score(order[i]);
      indices[row * k + i] = order[i];
    }
  }
  return {values, indices.As(DType::kInt32)};
}

TEST(TopK, EveryTailWithTies) {
  for (int64_t columns = 1; columns <= 700; columns += columns < 40 ? 1 : 83) {
    const Array scores = Integers({3, columns}, -30, 30);
    const int64_t k = OneOf<int64_t>({1, Between(1, columns), columns});
    Check(schema::TopK{}, {scores, Scalar(k)}, Best(scores, k));
    Array first = Best(scores, 1)[1].As(DType::kInt64);
    first.shape = {3};
    Check(schema::ArgExtreme{}, {scores, Scalar(-1)}, {first});
  }
}

void CheckTop(const Array& a, const Array& b, const Array& bias, int64_t k) {
  const Tail tail = Tail().Then(Opcode::kAdd, bias);
  Check(schema::MatMulTop{{.epilogue = tail.formula}}, {a, Weight(b), bias, Scalar(k)},
        Best(tail.After(reference::MatMul(a, b)), k));
}

TEST(MatMulTop, EveryTailOfRowsAndColumns) {
  for (int64_t tail = 0; tail < 64; ++tail) {
    const int64_t columns = 2048 + tail, depth = Between(1, 4);
    CheckTop(Integers({tail % 9 + 1, depth}), Integers({depth, columns}),
             Integers({columns}, -40, 40), OneOf<int64_t>({1, 5, Between(1, 128)}));
  }
}

TEST(MatMulTop, ManyRowsManyColumnsAndAnyK) {
  CheckTop(Integers({2, 101, 3}), Integers({3, 2100}), Integers({2, 101, 2100}), 7);
  CheckTop(Integers({2, 40}), Integers({40, 9000}), Integers({9000}), 300);
  for (const int64_t k : {0, 129, 2050})
    CheckTop(Integers({2, 3}), Integers({3, 2050}), Integers({2050}), k);
  CheckTop(Integers({0, 3}), Integers({3, 2050}), Integers({2050}), 2);
  CheckRejects(schema::MatMulTop{}, {Array({1, 2}), Array({2, 3}), Scalar(4)}, {"at least k"});
}

TEST(MatMulTop, RisingEqualAndInfiniteScores) {
  const Array a({3, 1}), b({1, 3000});
  Array bias({3000});
  CheckTop(a, b, bias, 9);
  for (int64_t i = 0; i < bias.size(); ++i) bias[i] = i - 1500;
  CheckTop(a, b, bias, 9);
  for (int64_t i = 0; i < bias.size(); ++i) bias[i] = i == 2000 ? kInf : i % 999 == 5 ? -1 : -kInf;
  CheckTop(a, b, bias, 9);
}

TEST(MatMulTop, ANanHasItsPlaceInAPlainTopK) {
  Array bias = Integers({3000}, -500, 500);
  bias[2] = bias[1700] = kNan;
  const Formula adds = Tail().Then(Opcode::kAdd, bias).formula;
  ForEachBackEnd([&] {
    EXPECT_EQ(
        DeterministicBytes(schema::MatMulTop{{.epilogue = adds}},
                           {Array({1, 1}), Weight(Array({1, 3000})), bias, Scalar(9)}, 2, 2, true),
        DeterministicBytes(schema::TopK{}, {BroadcastTo(bias, {1, 3000}), Scalar(9)}, 2, 1, true));
  });
}

TEST(ManyCores, ShareTheItemsOfARetrieval) {
  const Array a = Integers({6, 40});
  Array b = Weight(Integers({40, 30000}));
  b[0] = 257;  // Or it would be packed as bfloat16, and be worth fewer threads.
  CheckOnManyCores(schema::MatMulTop{}, {a, b, Scalar(20)}, Best(reference::MatMul(a, b), 20), 16);
}

}  // namespace
}  // namespace zentf::test
