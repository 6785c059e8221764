// Products with weights that are stored as bfloat16, float16, int8 or int4.
#include <algorithm>

#include "engine/compute/products/matmul.h"
#include "engine/compute/weights/compression.h"
#include "tests/cpp/machines.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

class StoredWeights : public testing::TestWithParam<WeightFormat> {
 protected:
  static int64_t TopLevel() { return GetParam() == WeightFormat::kInt8 ? 255 : 15; }

  // Integers that the format holds exactly: each group of a column has a scale and an offset of
  // its own, and takes both its lowest and its highest level.
  static Array Representable(int64_t depth, int64_t columns) {
    Array b = Integers({depth, columns}, 0, TopLevel());
    const int64_t group = compute::GroupDepth(GetParam(), depth);
    for (int64_t i = 0; i < b.size(); ++i) {
      const int64_t k = i / columns % group, id = i / columns / group + i % columns;
      const double level = k < 2 ? k * TopLevel() : b[i].value;
      b[i] = level * (1 + id % 2) - id % 13;
    }
    return b;
  }

  static void CheckProduct(const Array& a, const Array& b, const Array& expected) {
    SCOPED_TRACE(StrCat(a.shape, " x ", b.shape));
    const int64_t rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
    const steps::Tensor left = Place(a), right = Place(b), out = GuardedOutput(expected.shape);
    ForEachBackEndAndBudget([&](const Context& context) {
      const compute::PackedMatrix packed =
          compute::Pack(context, {right.data, depth, columns, columns}, {GetParam()});
      std::fill_n(out.as<float>(), out.size(), kNan);
      compute::Multiply(context, {.a = {left.data, rows, depth, depth},
                                  .b = &packed,
                                  .c = out.as<float>(),
                                  .c_stride = columns});
      ASSERT_TRUE(Matches(out, expected));
    });
  }

  static void CheckExact(int64_t rows, int64_t depth, int64_t columns) {
    const Array a = Integers({rows, depth}), b = Representable(depth, columns);
    CheckProduct(a, b, reference::MatMul(a, b));
  }
};

TEST_P(StoredWeights, EveryTailOfDepth) {
  for (int64_t depth = 0; depth <= 135; depth += depth < 72 ? 1 : 7) {
    for (const int64_t rows : {Between(1, 4), Between(5, 9)}) CheckExact(rows, depth, 19);
  }
}

TEST_P(StoredWeights, EveryTailOfColumns) {
  for (int64_t columns = 1; columns <= 70; ++columns) CheckExact(columns % 6 + 1, 11, columns);
  for (int64_t panels = 2; panels <= 9; ++panels) {
    for (int64_t rows = 1; rows <= 3; ++rows) CheckExact(rows, 67, 64 * panels - Between(0, 63));
  }
}

TEST_P(StoredWeights, AcrossCacheBlocksAndThreads) {
  for (const int64_t rows : {1, 3, 50}) CheckExact(rows, 901, 150);
  CheckExact(2, 2100, 70);
}

TEST_P(StoredWeights, FewPanelsShareTheirDepthAmongThreads) {
  const Seating seating = Machine(1, 64);
  for (const int64_t rows : {1, 3, 6}) {
    const int64_t depth = 5120 + 37 * (rows - 1), columns = 70;
    const Array a = Integers({rows, depth}, -1, 1), b = Representable(depth, columns);
    const Array expected = reference::MatMul(a, b);
    const steps::Tensor left = Place(a), right = Place(b), out = GuardedOutput(expected.shape);
    ForEachBackEnd([&] {
      const compute::PackedMatrix packed =
          compute::Pack(Context(), {right.data, depth, columns, columns}, {GetParam()});
      const auto multiply = [&](const Context& context) {
        std::fill_n(out.as<float>(), out.size(), kNan);
        compute::Multiply(context, {.a = {left.data, rows, depth, depth},
                                    .b = &packed,
                                    .c = out.as<float>(),
                                    .c_stride = columns});
      };
      const int threads = WidestLaunch(seating, multiply);
      EXPECT_TRUE(packed.panels() > 2 || threads > 2);
      ASSERT_TRUE(Matches(out, expected));
    });
  }
}

Array Identity(int64_t size) {
  Array identity({size, size});
  for (int64_t k = 0; k < size; ++k) identity[k * size + k] = 1;
  return identity;
}

// Multiplying by the identity shows each weight as it was stored. Refitting may leave a group's
// extremes further off than half a step, for the sake of the others.
TEST_P(StoredWeights, EachIsWithinItsStep) {
  const Array b = Uniform({70, 45}, -0.5, 1.5);
  Array expected = GetParam() == WeightFormat::kBFloat16  ? b.As(DType::kBFloat16)
                   : GetParam() == WeightFormat::kFloat16 ? b.As(DType::kHalf)
                                                          : b;
  const double steps = GetParam() == WeightFormat::kInt4 ? 1 : 0.5005;
  for (Number& number : expected.values)
    number.error = IsInteger(GetParam()) ? steps * 2 / TopLevel() : 0;
  CheckProduct(Identity(70), b, expected);
}

TEST(StoredNibbles, RefittingBeatsEvenStepsFromLeastToGreatest) {
  constexpr int64_t kDepth = 32, kColumns = 640;
  const Array b =
      reference::MatMul(Uniform({kDepth, 12}), Uniform({12, kColumns})).As(DType::kHalf);
  const steps::Tensor left = Place(Identity(kDepth)), right = Place(b),
                      out = GuardedOutput(b.shape);
  const compute::PackedMatrix packed = compute::Pack(
      Context(), {right.data, kDepth, kColumns, kColumns, 1, b.dtype}, {WeightFormat::kInt4});
  compute::Multiply(Context(), {.a = {left.data, kDepth, kDepth, kDepth},
                                .b = &packed,
                                .c = out.as<float>(),
                                .c_stride = kColumns});
  const Array columns = SwapLastAxes(b);
  double refitted = 0, even = 0;
  for (int64_t i = 0; i < kColumns; ++i) {
    const auto group = std::span(columns.values).subspan(i * kDepth, kDepth);
    const auto [least, most] = std::ranges::minmax(group, {}, &Number::value);
    for (int64_t k = 0; k < kDepth; ++k) {
      even += std::pow(
          std::remainder(group[k].value - least.value, (most.value - least.value) / 15), 2);
      refitted += std::pow(out.as<float>()[k * kColumns + i] - group[k].value, 2);
    }
  }
  EXPECT_LT(refitted, 0.92 * even);
}

TEST(StoredHalves, LargerWeightsStayFloats) {
  const steps::Tensor b = Place(Array({2, 2}, {1, 2, 65520, 3}));
  EXPECT_EQ(compute::Pack(Context(), {b.data, 2, 2, 2}, {WeightFormat::kFloat16}).format,
            WeightFormat::kFloat);
}

TEST(StoredHalves, TinyRowsAndColumnsStayFloats) {
  const auto format_of = [](const Array& weights) {
    const steps::Tensor b = Place(weights);
    const compute::Matrix matrix = {b.data, 2, 2, 2};
    const WeightFormat format = compute::Pack(Context(), matrix, {WeightFormat::kFloat16}).format;
    EXPECT_EQ(compute::Pack(Context(), matrix.Transposed(), {WeightFormat::kFloat16}).format,
              format);
    return format;
  };
  EXPECT_EQ(format_of(Array({2, 2}, {1, 2, 1e-7, 2e-7})), WeightFormat::kFloat);
  EXPECT_EQ(format_of(Array({2, 2}, {1, 1e-3, 1e-3, 1e-6})), WeightFormat::kFloat);
  EXPECT_EQ(format_of(Array({2, 2}, {1, 2, 1e-7, 3})), WeightFormat::kFloat16);
  EXPECT_EQ(format_of(Array({2, 2}, {1, 2, 0, 0})), WeightFormat::kFloat16);
}

TEST_P(StoredWeights, KeepNanAndInfinity) {
  for (const double odd : {kNan, kInf, -kInf}) {
    for (const int64_t rows : {1, 9}) {
      const Array a = Integers({rows, 21});
      Array b = Representable(21, 37);
      b[Between(0, b.size() - 1)] = odd;
      CheckProduct(a, b, reference::MatMul(a, b));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, StoredWeights,
                         testing::Values(WeightFormat::kFloat, WeightFormat::kBFloat16,
                                         WeightFormat::kFloat16, WeightFormat::kInt8,
                                         WeightFormat::kInt4),
                         [](const auto& info) { return std::string(NameOf(info.param)); });

}  // namespace
}  // namespace zentf::test
