// Products and convolutions that find their inputs' levels themselves. The formats are forced,
// since a layer chooses them only where they pay.
#include <algorithm>

#include "engine/compute/integers/integer_conv.h"
#include "engine/compute/products/matmul.h"
#include "engine/compute/weights/scheme.h"
#include "engine/steps/window.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

namespace zentf::test {
namespace {

constexpr WeightFormat kBytes = WeightFormat::kSymmetric8, kShorts = WeightFormat::kSymmetric16;

void CheckSymmetricProduct(WeightFormat format, const Array& a, const Array& b,
                           const Array& expected, WeightFormat packed_as) {
  const int64_t rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
  SCOPED_TRACE(StrCat(a.shape, " by ", b.shape));
  ForEachIntegerBackEndGuarded([&](const Context& context) {
    const steps::Tensor left = Place(a), right = Place(b), c = GuardedOutput({rows, columns});
    const compute::Matrix weights = {right.data, depth, columns, columns};
    const compute::PackedMatrix packed = Pack(context, weights, {format});
    EXPECT_EQ(packed.format, packed_as);
    Multiply(context, compute::Gemm{.a = {left.data, rows, depth, depth},
                                    .b = &packed,
                                    .c = c.as<float>(),
                                    .c_stride = columns,
                                    .original = weights});
    EXPECT_TRUE(Matches(c, expected));
  });
}

void CheckSymmetricConv(WeightFormat format, const schema::Window& window, const Array& image,
                        const Array& filter, const Array& expected) {
  SCOPED_TRACE(StrCat(image.shape, " by ", filter.shape));
  ForEachIntegerBackEndGuarded([&](const Context& context) {
    const steps::Tensor input = Place(image), output = GuardedOutput(expected.shape);
    steps::Tensor weights = MarkAsWeight(Place(filter));
    compute::Convolution conv =
        steps::ConvolutionOf(context, {.window = window, .epilogue = {}}, image.shape, weights);
    conv.epilogue = &compute::Epilogue::Nothing();
    EXPECT_TRUE(ConvolveInIntegers(context, conv, format, {input.as<float>(), image.shape[3]},
                                   output.as<float>()));
    EXPECT_TRUE(Matches(output, expected));
  });
}

// Each run of `count` values spans 255 exactly, so its scale is 1. Most have a zero point.
Array SpanningBytes(const Dims& shape, int64_t count) {
  Array values(shape);
  for (int64_t first = 0; first < values.size(); first += count) {
    const int64_t least = OneOf({0, -1, -128, -255});
    for (int64_t i = 0; i < count; ++i)
      values[first + i] = least + OneOf<int64_t>({0, 255, Between(0, 255)});
    values[first] = least;
    values[first + count - 1] = least + 255;
  }
  return values;
}

// Each column has the scale 1, with or without VNNI.
Array WeightsOfBytes(const Dims& shape) {
  Array weights = Integers(shape, -63, 63);
  const int64_t columns = shape.back();
  for (int64_t column = 0; column < columns; ++column) {
    const int sign = OneOf({-1, 1});
    weights[column] = 127 * sign;
    weights[columns + column] = -sign;
  }
  return weights;
}

// Each result may be off by that share of the root mean square of its run of `count`.
Array WithinShare(Array exact, double share, int64_t count) {
  for (int64_t first = 0; first < exact.size(); first += count) {
    const std::span run = std::span(exact.values).subspan(first, count);
    double squares = 0;
    for (const Number& each : run) squares += each.value * each.value;
    for (Number& each : run)
      each.error += std::isfinite(squares) ? share * std::sqrt(squares / count) : 0;
  }
  return exact;
}

constexpr double kShareOfShorts = 1.5e-3;  // Five times their usual error.

TEST(Symmetric, RowsOfBytesAreExact) {
  for (int64_t columns = 1; columns <= 70; ++columns) {
    const int64_t depth = 1 + columns;
    const Array a = SpanningBytes({Between(1, 14), depth}, depth);
    const Array b = WeightsOfBytes({depth, columns});
    CheckSymmetricProduct(kBytes, a, b, reference::MatMul(a, b), kBytes);
  }
}

TEST(Symmetric, ImagesOfBytesAreExactWithTheirPadding) {
  for (int round = 0; round < 40; ++round) {
    const schema::Window window = RandomWindow();
    const Array filter =
        WeightsOfBytes({Between(1, 3), Between(1, 4), Between(2, 19), Between(1, 70)});
    const Dims shape = RandomImage(window, filter.shape, filter.shape[2]);
    const Array image = SpanningBytes(shape, Product(shape) / shape[0]);
    CheckSymmetricConv(kBytes, window, image, filter,
                       reference::Conv({.window = window, .epilogue = {}}, image, filter));
  }
}

// Without VNNI, a pair of 127s would saturate.
TEST(Symmetric, EqualWeightsMeetTheLargestBytes) {
  const Array a({7, 64}, 3), b({64, 20}, -2);
  CheckSymmetricProduct(kBytes, a, b, WithinShare(reference::MatMul(a, b), 1e-6, 20), kBytes);
}

TEST(Symmetric, RowsOfShorts) {
  for (int64_t columns = 16; columns <= 85; ++columns) {
    const int64_t depth = columns % 23 == 0 ? Between(385, 900) : columns;
    const Array a = Uniform({Between(1, 14), depth}), b = Uniform({depth, columns});
    CheckSymmetricProduct(kShorts, a, b,
                          WithinShare(reference::MatMul(a, b), kShareOfShorts, columns), kShorts);
  }
}

TEST(Symmetric, ImagesOfShorts) {
  for (int round = 0; round < 30; ++round) {
    const schema::Window window = RandomWindow();
    const Array filter = Uniform({Between(1, 3), Between(1, 4), Between(16, 35), Between(8, 70)});
    const Array image = Uniform(RandomImage(window, filter.shape, filter.shape[2]));
    const Array exact = reference::Conv({.window = window, .epilogue = {}}, image, filter);
    CheckSymmetricConv(kShorts, window, image, filter,
                       WithinShare(exact, 2 * kShareOfShorts, exact.size() / exact.shape[0]));
  }
}

// The bound of Cauchy and Schwarz is reached where both operands point the same way.
TEST(Symmetric, ShortsThatPointOneWayDoNotOverflow) {
  for (const int64_t depth : {1, 2, 3, 64, 384, 1000}) {
    const Array a({2, depth}, OneOf({-0.75, 5.0})), b({depth, 9}, OneOf({-1.0, 0.375}));
    CheckSymmetricProduct(kShorts, a, b, WithinShare(reference::MatMul(a, b), 6e-4, 9), kShorts);
  }
  const Array image({1, 5, 5, 40}, -3), filter({3, 3, 40, 9}, -1);
  const Array exact = reference::Conv({.window = kSame, .epilogue = {}}, image, filter);
  CheckSymmetricConv(kShorts, kSame, image, filter, WithinShare(exact, 6e-4, 9));
}

TEST(Symmetric, RowsThatIntegersCannotStandForAreMultipliedInFloats) {
  for (const WeightFormat format : {kBytes, kShorts}) {
    Array a = Uniform({9, 400});
    const Array b = Uniform({400, 70});
    a[5] = kNan;
    a[2 * 400 + 399] = kInf;
    for (int64_t k = 0; k < 400; ++k) {
      a[3 * 400 + k] = 0;
      a[4 * 400 + k] = std::ldexp(a[4 * 400 + k].value, -105);
      a[8 * 400 + k] = std::ldexp(a[8 * 400 + k].value, 100);
    }
    const double share = format == kBytes ? 0.05 : kShareOfShorts;
    CheckSymmetricProduct(format, a, b, WithinShare(reference::MatMul(a, b), share, 70), format);
  }
}

TEST(Symmetric, SoAreSuchImages) {
  for (const WeightFormat format : {kBytes, kShorts}) {
    Array image = Uniform({3, 4, 5, 16});
    const Array filter = Uniform({2, 2, 16, 20});
    image[4 * 5 * 16 + 99] = OneOf({kNan, kInf, -kInf});
    const Array exact = reference::Conv({.window = kSame, .epilogue = {}}, image, filter);
    CheckSymmetricConv(format, kSame, image, filter,
                       WithinShare(exact, format == kBytes ? 0.05 : kShareOfShorts, 4 * 5 * 20));
  }
}

TEST(Symmetric, ShortsKeepAHugeFeatureWithTinyWeights) {
  Array a = Uniform({6, 100}), b = Uniform({100, 30});
  for (int64_t row = 0; row < 6; ++row) a[row * 100 + 7] = std::ldexp(a[row * 100 + 7].value, 24);
  for (int64_t i = 7 * 30; i < 8 * 30; ++i) b[i] = std::ldexp(b[i].value, -24);
  CheckSymmetricProduct(kShorts, a, b, WithinShare(reference::MatMul(a, b), kShareOfShorts, 30),
                        kShorts);
}

// These are right to the last digits, so they were made in floats.
TEST(Symmetric, ShortsLeaveOutputsThatIgnoreAHugeFeatureToFloats) {
  Array a = Uniform({6, 100}), b = Uniform({100, 30});
  for (int64_t row = 0; row < 6; ++row) a[row * 100 + 7] = 1 << 24;
  for (int64_t column = 0; column < 15; ++column) b[7 * 30 + column] = 0;
  CheckSymmetricProduct(kShorts, a, b, reference::MatMul(a, b), kShorts);

  for (int64_t k = 0; k < 50; ++k) b[k * 30] = 0;
  CheckSymmetricProduct(kShorts, a, b, reference::MatMul(a, b), WeightFormat::kFloat);

  Array image = Uniform({1, 6, 6, 16});
  const Array filter = Uniform({2, 2, 16, 20});
  image[0] = 1 << 24;
  CheckSymmetricConv(kShorts, kSame, image, filter,
                     reference::Conv({.window = kSame, .epilogue = {}}, image, filter));
}

TEST(Symmetric, WeightsThatAreNotFiniteStayFloats) {
  for (const WeightFormat format : {kBytes, kShorts}) {
    const Array a = Uniform({3, 40});
    Array b = Uniform({40, 21});
    b[Between(0, b.size() - 1)] = OneOf({kNan, kInf});
    CheckSymmetricProduct(format, a, b, reference::MatMul(a, b), WeightFormat::kFloat);
  }
}

TEST(Symmetric, IntegersAreChosenOnlyWhereTheyPay) {
  ForEachIntegerBackEnd([] {
    const auto choose = [](Precision asked, int64_t depth, int64_t columns, double speed_up = 1) {
      const double cycles = compute::ProductCycles(96, depth, columns) / 96 / speed_up;
      return compute::ChooseIntegers(asked, {depth, columns, depth, cycles});
    };
    const auto if_faster = [](WeightFormat format) {
      return compute::SpeedUpOf(format) > 1.2 ? std::optional(format) : std::nullopt;
    };
    EXPECT_EQ(choose({.integers = true}, 512, 512), if_faster(kBytes));
    EXPECT_EQ(choose({.shorts = true}, 512, 512), if_faster(kShorts));
    EXPECT_EQ(choose({}, 512, 512), std::nullopt);
    EXPECT_EQ(choose({.integers = true, .calibrated = true}, 512, 512), std::nullopt);
    EXPECT_EQ(choose({.integers = true}, 16, 8), std::nullopt);
    EXPECT_EQ(choose({.integers = true}, 512, 512, 4), std::nullopt);  // As by Winograd's method.
  });
}

}  // namespace
}  // namespace zentf::test
