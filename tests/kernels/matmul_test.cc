#include "engine/runtime/memory.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

// `a` and `b` are given as they are multiplied, and passed as the flags say.
void CheckProduct(schema::MatMul matmul, const Array& a, const Array& b,
                  Tail (*make_tail)(const Dims&) = UsualTail) {
  const Array product = reference::MatMul(a, b);
  const Tail tail = make_tail(product.shape);
  matmul.epilogue = tail.formula;
  Check(matmul,
        tail.Following({matmul.transpose_a ? SwapLastAxes(a) : a,
                        Weight((matmul.transpose_b ? SwapLastAxes(b) : b).As(b.dtype))}),
        {tail.After(product)});
}

Tail NoTail(const Dims& /*shape*/) { return {}; }

schema::MatMul AnyTransposes() { return {Between(0, 3) == 0, Coin(), false, {}, {}}; }

void CheckExact(int64_t rows, int64_t depth, int64_t columns) {
  Array b = Integers({depth, columns});
  if (b.size() > 0 && Coin()) b[0] = 257;  // A large matrix of short values is packed as bfloat16.
  CheckProduct(AnyTransposes(), Integers({rows, depth}), b);
}

TEST(MatMul, EveryTailOfRowsWithEveryTileWidth) {
  for (int64_t rows = 1; rows <= 26; ++rows) {
    for (const int64_t columns : {3, 8, 13, 24, 31, 45, 64, 71}) CheckExact(rows, 5, columns);
  }
}

TEST(MatMul, EveryTailOfColumns) {
  for (int64_t columns = 1; columns <= 148; ++columns) {
    for (const int64_t rows : {Between(1, 4), Between(5, 20)}) CheckExact(rows, 6, columns);
  }
}

TEST(MatMul, EveryTailOfDepth) {
  for (int64_t depth = 0; depth <= 70; ++depth) {
    for (const int64_t rows : {Between(1, 4), Between(5, 20)}) CheckExact(rows, depth, 19);
    CheckExact(Between(1, 20), depth, 1);
  }
}

TEST(MatMul, AcrossCacheBlocks) {
  for (const int64_t rows : {47, 49, 97, 289, 601}) CheckExact(rows, 33, 70);
  for (const int64_t depth : {383, 385, 769, 1031, 2100}) CheckExact(13, depth, 81);
  for (const int64_t columns : {256, 257, 272, 1000}) CheckExact(Between(5, 16), 65, columns);
  CheckExact(301, 420, 130);
}

TEST(MatMul, FewRowsStreamLargeWeights) {
  for (int64_t rows = 1; rows <= 5; ++rows) CheckExact(rows, 250 + rows, 1090 + 7 * rows);
}

TEST(MatMul, FewRowsStreamWeightsThatNoCacheHolds) {
  const auto other_weights = AllocateWeights(size_t{64} << 20);
  for (int64_t rows = 1; rows <= 5; ++rows) CheckExact(rows, 250 + rows, 1090 + 7 * rows);
}

TEST(MatMul, LongSumsAreExact) {
  for (const int64_t depth : {4099, 20011}) {
    Check(schema::MatMul{true, false, true, {}, {}},
          {Array({depth, 3}, 1), Weight(Array({depth, 2}, 1))}, {Array({3, 2}, depth)});
  }
}

TEST(MatMul, RandomEpilogues) {
  for (int round = 0; round < 150; ++round) {
    const int64_t depth = Between(1, 9);
    CheckProduct(AnyTransposes(), Uniform({Between(1, 3), Between(1, 15), depth}),
                 Uniform({depth, OneOf({1, 2, 9, 16, 37, 70})}), RandomTail);
  }
}

TEST(MatMul, RandomEpiloguesAcrossThreads) {
  for (int round = 0; round < 6; ++round) {
    CheckProduct({}, Uniform({2, 29, 90}), Uniform({90, 150}), RandomTail);
  }
}

TEST(MatMul, BatchesBroadcast) {
  const Dims batches[] = {{}, {1}, {3}, {2, 1}, {2, 3}, {1, 1, 1}, {2, 1, 1}, {0, 1}};
  for (Dims a : batches) {
    for (Dims b : batches) {
      if (!a.empty() && !b.empty() && (a[0] == 0) != (b[0] == 0) && a.size() + b.size() > 3)
        continue;
      const Dims sides = {Between(1, 19), Between(1, 19), Between(1, 35)};
      Dims left = a;
      left.append(sides.begin(), sides.end() - 1);
      b.append(sides.begin() + 1, sides.end());
      CheckProduct(AnyTransposes(), Integers(left), Integers(b));
    }
  }
}

TEST(MatMul, BatchesAcrossThreads) {
  CheckProduct({}, Integers({5, 70, 64}), Integers({5, 64, 90}));
  CheckProduct({false, true, false, {}, {}}, Integers({130, 27, 16}), Integers({130, 16, 27}));
}

TEST(MatMul, ManyTinyMatrices) {
  for (int64_t size = 1; size <= 7; ++size) {
    const int64_t depth = Between(0, 6);
    CheckProduct({}, Integers({3, 100, size, depth}), Integers({3, 100, depth, Between(1, 17)}));
  }
}

TEST(MatMul, EmptyOperands) {
  for (int zeros = 1; zeros < 8; ++zeros) {
    for (int round = 0; round < 6; ++round) {
      CheckExact(zeros & 1 ? 0 : Between(1, 9), zeros & 2 ? 0 : 3, zeros & 4 ? 0 : Between(1, 90));
    }
  }
}

TEST(MatMul, NanAndInfinityStayInTheirRowsAndColumns) {
  for (const int64_t rows : {3, 17}) {
    for (const double odd : {kNan, kInf, -kInf}) {
      Array a = Integers({rows, 21});
      Array b = Integers({21, 37});
      a[Between(0, a.size() - 1)] = odd;
      b[Between(0, b.size() - 1)] = odd;
      CheckProduct(AnyTransposes(), a, b);
    }
  }
}

TEST(MatMul, ClampsKeepNanAtEveryPosition) {
  const double odd[] = {kNan, -1, kInf, -kInf};
  for (int shift = 0; shift < 4; ++shift) {
    Array b({1, 37});
    for (int64_t i = 0; i < b.size(); ++i) b[i] = odd[(i + shift) % 4];
    CheckProduct({}, Array({7, 1}, 1), b, [](const Dims&) { return Tail().Then(Opcode::kRelu); });
    CheckProduct({}, Array({1, 1}, 1), b, [](const Dims&) { return Tail().Then(Opcode::kRelu6); });
  }
}

TEST(MatMul, BFloat16Weights) {
  for (const int64_t rows : {1, 4, 33}) {
    for (const int64_t columns : {1, 17, 80}) {
      CheckProduct(AnyTransposes(), Uniform({rows, 64}),
                   Uniform({64, columns}).As(DType::kBFloat16));
    }
  }
  CheckProduct({}, Uniform({3, 5, 9}), Uniform({3, 9, 20}).As(DType::kBFloat16));
}

// Small integers survive the rounding, so anything but the exact sum is a fault of the layout.
TEST(MatMul, BFloat16ProductsOfIntegersAreExact) {
  for (int round = 0; round < 40; ++round) {
    schema::MatMul matmul = AnyTransposes();
    matmul.precision.bfloat16 = true;
    const int64_t depth = 31 + round;
    CheckProduct(matmul, Integers({Between(1, 15), depth}), Integers({depth, Between(60, 135)}));
  }
  CheckProduct({false, false, false, {.bfloat16 = true}, {}}, Integers({7, 1801}),
               Integers({1801, 65}));
}

TEST(MatMul, BFloat16ProductsRoundOnlyTheOperands) {
  const auto rounded = [](Array array) {
    for (Number& number : array.values) number.error = 0x1p-8 * number.magnitude;
    return array;
  };
  for (const int64_t rows : {1, 19}) {
    CheckProduct({false, false, false, {.bfloat16 = true}, {}}, rounded(Uniform({rows, 257})),
                 rounded(Uniform({257, 260})), NoTail);
  }
}

TEST(MatMulGroup, GivesEachMembersProduct) {
  for (const int64_t rows : {0, 1, 7, 60}) {
    std::vector<Array> inputs = {Integers({2, rows, 96})};
    std::vector<Array> expected;
    schema::MatMulGroup group;
    for (const int64_t columns : {96, 1, 0, 33}) {
      const Array b = Integers({96, columns});
      const Tail tail = UsualTail({2, rows, columns});
      const bool transposed = Coin();
      group.members.push_back({false, transposed, false, {}, tail.formula});
      expected.push_back(tail.After(reference::MatMul(inputs[0], b)));
      inputs.push_back(Weight(transposed ? SwapLastAxes(b) : b));
      inputs = tail.Following(inputs);
    }
    Check(group, inputs, expected);
  }
}

TEST(MatMul, SurvivesFailedAllocations) {
  for (const Array& b : {Weight(Integers({90, 150})), Integers({2, 90, 150})}) {
    const Array a = Integers({2, 40, 90});
    CheckFailedAllocations(schema::MatMul(), {a, b}, reference::MatMul(a, b));
  }
}

TEST(MatMul, RejectsShapesThatDoNotFit) {
  CheckRejects(schema::MatMul(), {Array({2, 3}), Array({4, 5})}, {"[2,3]", "[4,5]"});
  CheckRejects(schema::MatMul(), {Array({3}), Array({3, 5})}, {"[3]", "[3,5]"});
  CheckRejects(schema::MatMul(), {Array({2, 1, 3}), Array({4, 3, 5})}, {"[2,1,3]", "[4,3,5]"});
  CheckRejects(schema::MatMul{false, false, true, {}, {}}, {Array({2, 1, 3}), Array({3, 5})},
               {"[2,1,3]"});
  for (const int64_t length : {1, 4, 6}) {
    const Tail tail = Tail().Then(Opcode::kBiasAdd, Array({length}));
    CheckRejects(schema::MatMul{false, false, false, {}, tail.formula},
                 tail.Following({Array({2, 3}), Array({3, 5})}), {"biases", "[2,5]"});
  }
}

}  // namespace
}  // namespace zentf::test
