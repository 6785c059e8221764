// Products of 8-bit activations with 8-bit and 4-bit weights. Where the operands are integers that
// the formats hold, the reference allows no error at all.
#include "engine/compute/products/integer_gemm.h"

#include <bit>

#include "engine/compute/weights/compression.h"
#include "tests/cpp/machines.h"
#include "tests/kernels/guarded_memory.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using microkernels::kRotatedRun;

steps::Tensor RunStep(const Context& context, const schema::Operation& operation,
                      std::vector<steps::Tensor> inputs) {
  std::vector<steps::Tensor> outputs(1);
  executor::MakeOperator(operation)(context, inputs, outputs);
  return outputs[0];
}

// `pack` makes the right operand from `weights`.
void CheckPacked(const schema::MatMul& matmul, const Array& a, const schema::Operation& pack,
                 const std::vector<Array>& weights, const Array& expected, WeightFormat format) {
  SCOPED_TRACE(StrCat(a.shape, " x ", weights[0].shape));
  const GuardedAllocations guards;
  std::vector<steps::Tensor> placed;
  for (const Array& each : weights) placed.push_back(Place(each));
  const steps::Tensor left = Place(a);
  ForEachIntegerBackEnd([&] {
    for (const int threads : {1, 3}) {
      const Caller caller(threads);
      const steps::Tensor b = RunStep(caller.context(), pack, placed);
      ASSERT_EQ(b.as<compute::PackedMatrix>()->format, format);
      ASSERT_TRUE(Matches(RunStep(caller.context(), matmul, {left, b}), expected));
    }
  });
}

schema::MatMul Casting() {
  schema::MatMul matmul;
  matmul.rows = RowValues::kCast;
  return matmul;
}

// For a model's own codes on both sides.
void CheckWholeNumbers(const Array& a, const Array& codes, WeightFormat format) {
  schema::MatMul matmul;
  matmul.rows = RowValues::kWhole;
  CheckPacked(matmul, a, schema::PackCodes(), {codes, Array({}, 1), Array({})},
              reference::MatMul(a, codes), format);
}

class IntegerProducts : public testing::TestWithParam<WeightFormat> {
 protected:
  static int64_t TopLevel() { return GetParam() == WeightFormat::kInt8 ? 255 : 15; }

  static void CheckCodes(const Array& a, const Array& codes, const Array& expected) {
    CheckPacked(Casting(), a, schema::PackCodes(), {codes, Array({}, 1), Array({})}, expected,
                GetParam());
  }

  // Signed codes over their whole range. Beyond that depth, sums could pass 2^24.
  static void CheckRandomCodes(int64_t rows, int64_t depth, int64_t columns) {
    const int64_t lowest = -(TopLevel() + 1) / 2, reach = depth <= 256 ? 128 : 8;
    Array codes = Integers({depth, columns}, lowest, -lowest - 1).As(DType::kInt8);
    codes[0] = lowest;
    codes[codes.size() - 1] = -lowest - 1;
    const Array a = Integers({rows, depth}, -reach, reach - 1);
    CheckCodes(a, codes, reference::MatMul(a, codes));
  }

  static schema::MatMul Quantising() {
    schema::MatMul matmul;
    matmul.precision.weights = GetParam();
    matmul.precision.integers = true;
    return matmul;
  }

  // About seven deviations, for operands that are uniform in [-1, 1].
  static Array Roughly(Array product, int64_t depth) {
    const double share = GetParam() == WeightFormat::kInt8 ? 0.03 : 0.2;
    for (Number& number : product.values) number.error = share * std::sqrt(depth);
    return product;
  }
};

TEST_P(IntegerProducts, EveryTailOfDepth) {
  for (int64_t depth = 1; depth <= 135; depth += depth < 70 ? 1 : 13) {
    for (const int64_t rows : {Between(1, 4), Between(5, 9)}) CheckRandomCodes(rows, depth, 19);
  }
}

TEST_P(IntegerProducts, EveryTailOfRowsAndColumns) {
  for (int64_t columns = 1; columns <= 70; ++columns)
    CheckRandomCodes(columns % 20 + 1, 40, columns);
  for (int64_t panels = 2; panels <= 9; ++panels) {
    for (int64_t rows = 1; rows <= 3; ++rows)
      CheckRandomCodes(rows, 67, 64 * panels - Between(0, 63));
  }
}

TEST_P(IntegerProducts, AcrossBlocksAndThreads) {
  for (const int64_t rows : {1, 3, 50}) CheckRandomCodes(rows, 901, 150);
  CheckRandomCodes(700, 64, 70);
}

// Each pair of these products would saturate vpmaddubsw, and the deepest sums all but fill 32 bits.
TEST_P(IntegerProducts, ExtremeValuesDoNotSaturate) {
  for (const auto& [value, depth] : {std::pair(-128, 65536), {127, 512}, {-128, 33}}) {
    for (const int64_t rows : {1, 5}) {
      Array codes = Array({depth, 2}, TopLevel()).As(DType::kUInt8);
      codes[0] = codes[1] = 0;
      const double sum = 1.0 * value * TopLevel() * (depth - 1);
      CheckCodes(Array({rows, depth}, value), codes, Array({rows, 2}, sum));
    }
  }
}

// Each row has one pair, at a place of its own, and they sum to about the most that 16 bits hold.
TEST_P(IntegerProducts, PairsAroundTheBoundOfSaturation) {
  constexpr int64_t kDepth = 70;
  Array codes = Array({kDepth, 130}, TopLevel()).As(DType::kUInt8);
  codes[0] = 0;
  for (const int64_t rows : {1, 2, 4, 35}) {
    for (const int sum : {-130, -129, -128, 128, 129, 130}) {
      Array a({rows, kDepth});
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t at = row * kDepth + 2 * Between(0, kDepth / 2 - 1);
        const int64_t first = Between(3, 127) * (sum < 0 ? -1 : 1);
        a[at] = first;
        a[at + 1] = sum - first;
      }
      CheckCodes(a, codes, reference::MatMul(a, codes));
    }
  }
}

// Less their zero point, a model's own codes need nine bits. A weight format that has no lists for
// the excess multiplies them as floats.
TEST_P(IntegerProducts, WholeNumbersOfNineBitsAreExact) {
  for (int64_t depth = 2; depth <= 250; depth += depth < 70 ? 1 : 29) {
    Array codes = Integers({depth, Between(1, 70)}, 0, TopLevel()).As(DType::kUInt8);
    codes[0] = 0;
    codes[codes.size() - 1] = TopLevel();
    Array a = Integers({Between(1, 9), depth}, -60, 60);
    const int64_t one_in = OneOf({1, 3, 40});
    for (Number& each : a.values) {
      if (Between(1, one_in) == 1) each = OneOf({-255, -254, -129, -128, 127, 128, 254, 255});
    }
    CheckWholeNumbers(a, codes, GetParam());
  }
}

// The stored weights are 128 larger, so their sums pass 2^24 although the result does not.
TEST(WholeNumbers, ADeepSumOfPositiveCodesIsExact) {
  for (const int64_t rows : {1, 7}) {
    CheckWholeNumbers(Integers({rows, 4000}, 0, 255),
                      Integers({4000, 20}, -20, 20).As(DType::kInt8), WeightFormat::kInt8);
  }
}

// Most tiles add these up in 16 bits. A few rows have a code that is too large for that, or whose
// excess is on a list while the rest fits.
TEST(RunsOfSmallCodes, EveryTail) {
  for (int64_t depth = 2; depth <= 400; depth += depth < 70 ? 1 : 47) {
    const int64_t lowest = OneOf({-128, -40, 47});
    Array codes = Integers({depth, depth % 70 + 1}, lowest, lowest + 80).As(DType::kInt8);
    codes[0] = lowest;
    codes[codes.size() - 1] = lowest + 80;
    Array a = Integers({depth % 13 + 5, depth}, OneOf({-50, 0}), 50);
    a[Between(0, a.size() - 1)] = OneOf({-255, -128, 127, 200});
    CheckWholeNumbers(a, codes, WeightFormat::kInt8);
  }
}

// One half of one run has 16 products of the same sign, and 16 * 64 * 32 is one too many for 16
// bits. The other weights are small, so that those 16 set the matrix's norm.
TEST(RunsOfSmallCodes, AroundTheBoundOfOverflow) {
  constexpr int64_t kRows = 11, kDepth = 96, kColumns = 70;
  for (const int code : {-33, -32, -31, 31, 32, 33}) {
    for (const int64_t half : {0, 1}) {
      Array a = Integers({kRows, kDepth}, -3, 3);
      Array codes = Integers({kDepth, kColumns}, -3, 3).As(DType::kInt8);
      const int64_t row = Between(0, kRows - 1), column = Between(0, kColumns - 2);
      for (int64_t k = 32 * Between(0, 2), end = k + 32; k < end; ++k) {
        if (k / 2 % 2 != half) continue;
        a[row * kDepth + k] = code;
        codes[k * kColumns + column] = 64;
        codes[k * kColumns + column + 1] = -64;
      }
      CheckWholeNumbers(a, codes, WeightFormat::kInt8);
    }
  }
}

TEST_P(IntegerProducts, CastsTruncateAndSaturate) {
  Array identity = Array({6, 6}).As(DType::kUInt8);
  for (int64_t k = 0; k < 6; ++k) identity[k * 7] = TopLevel();
  Array expected({1, 6}, {1, -1, 127, -128, -128, -128});
  for (Number& number : expected.values) number = number.value * TopLevel();
  CheckCodes(Array({1, 6}, {1.75, -1.75, 128, -129, 3e9, kNan}), identity, expected);
}

// Groups of 16 are too shallow for integer kernels, and those of 8 for codes.
TEST_P(IntegerProducts, GroupsAreFoundFromTheScales) {
  for (const int64_t group : {8, 16, 32, 48, 128}) {
    const int64_t depth = 2 * group + 7, columns = 21;
    const auto spread = [&](const Array& each) {
      Array rows = Repeat(each, group, 0);
      rows.shape[0] = depth;
      rows.values.resize(depth * columns);
      return rows;
    };
    Array codes = Integers({depth, columns}, 0, TopLevel()).As(DType::kUInt8);
    codes[0] = 0;
    codes[1] = TopLevel();
    const Array scales = spread(Integers({3, columns}, 1, 3)),
                zeros = spread(Integers({3, columns}, 0, 9));
    Array b = codes;
    for (int64_t i = 0; i < b.size(); ++i)
      b[i] = (codes[i].value - zeros[i].value) * scales[i].value;
    for (const int64_t rows : {2, 7}) {
      // Wide enough for some pairs to be set aside, and for the sums to stay below 2^24.
      const Array a = Integers({rows, depth}, -80, 80);
      for (const schema::MatMul& matmul : {schema::MatMul(), Casting()}) {
        CheckPacked(matmul, a, schema::PackCodes(), {codes, scales, zeros}, reference::MatMul(a, b),
                    group == 8 ? WeightFormat::kFloat : GetParam());
      }
    }
  }
}

// Both operands are made so that rotating them gives integers which span their formats.
TEST_P(IntegerProducts, RotationLeavesTheProductAsItIs) {
  constexpr int64_t kDepth = 3 * kRotatedRun, kColumns = 37;
  Array hadamard({kDepth, kDepth});
  for (uint64_t i = 0; i < kDepth * kDepth; ++i) {
    const uint64_t row = i / kDepth, column = i % kDepth;
    const int sign = std::popcount(row & column & (kRotatedRun - 1)) % 2 == 0 ? 1 : -1;
    hadamard[i] = row / kRotatedRun == column / kRotatedRun ? sign : 0;
  }
  Array levels = Integers({kDepth, kColumns}, 0, TopLevel());
  for (int64_t i = 0; i < levels.size(); ++i) {
    const int64_t k = i / kColumns % compute::GroupDepth(GetParam(), kDepth);
    levels[i] = (k < 2 ? k * TopLevel() : levels[i].value) - 7;
  }
  for (const int64_t rows : {1, 4, 11}) {
    Array codes = Integers({rows, kDepth}, -127, 127);
    for (int64_t row = 0; row < rows; ++row) codes[row * kDepth + row] = -127;
    Array a = reference::MatMul(codes, hadamard);
    for (Number& number : a.values) number = number.value / kRotatedRun;
    CheckPacked(Quantising(), a, schema::Compress{false, {GetParam(), true}},
                {reference::MatMul(hadamard, levels)}, reference::MatMul(codes, levels),
                GetParam());
  }
}

TEST_P(IntegerProducts, AnyFloatsWithAnEpilogue) {
  for (const int64_t rows : {1, 14}) {
    const int64_t depth = Between(257, 300), columns = Between(257, 300);
    const Array a = Uniform({rows, depth}), b = Uniform({depth, columns});
    Tail tail;
    tail.Then(Opcode::kBiasAdd, Integers({columns}))
        .Then(Opcode::kRelu)
        .Then(Opcode::kAdd, Integers({rows, columns}));
    schema::MatMul matmul = Quantising();
    matmul.epilogue = tail.formula;
    Check(matmul, tail.Following({a, Weight(b)}),
          {tail.After(Roughly(reference::MatMul(a, b), depth))});
  }
}

TEST_P(IntegerProducts, RowsThatIntegersCannotHoldGiveWhatFloatsGive) {
  constexpr int64_t kDepth = 256;
  Array a = Uniform({7, kDepth});
  for (int64_t k = 0; k < kDepth; ++k) {
    a[3 * kDepth + k] = 0;
    a[4 * kDepth + k] = a[4 * kDepth + k].value * 0x1p-110;
  }
  a[5] = kNan;
  a[kDepth + 70] = kInf;
  a[2 * kDepth + 255] = -kInf;
  const Array b = Uniform({kDepth, 256}), exact = reference::MatMul(a, b);
  Array expected = Roughly(exact, kDepth);
  std::copy_n(exact.values.begin(), 5 * 256, expected.values.begin());
  for (int64_t i = 4 * 256; i < 5 * 256; ++i)
    expected[i].error += kDepth * 0x1p-126;  // Denormals are flushed.
  Check(Quantising(), {a, Weight(b)}, {expected});
}

TEST_P(IntegerProducts, ARowDoesNotDependOnTheOthers) {
  const Array one = Uniform({1, 300}), b = Weight(Uniform({300, 260}));
  const std::string alone = DeterministicBytes(Quantising(), {one, b}, 1, 1, true);
  for (const int64_t others : {1, 3, 12}) {
    const Array a = Concatenate({Uniform({others, 300}, -100, 100), one}, 0);
    EXPECT_TRUE(DeterministicBytes(Quantising(), {a, b}, 1, 2, true).ends_with(alone));
  }
  EXPECT_FALSE(alone == DeterministicBytes(schema::MatMul(), {one, b}, 1, 1, true));
}

INSTANTIATE_TEST_SUITE_P(, IntegerProducts,
                         testing::Values(WeightFormat::kInt8, WeightFormat::kInt4),
                         [](const auto& info) { return std::string(NameOf(info.param)); });

}  // namespace
}  // namespace zentf::test
