#include <cmath>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

// From the definition of binary16. The bits of infinity give the next power of two.
double ValueOfHalf(int bits) {
  const int exponent = bits >> 10, fraction = bits & 1023;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

constexpr int kHalfInfinity = 0x7c00;

void CheckRounding(const Array& floats, const Array& rounded) {
  ForEachBackEndAndBudget([&](const Context& context) {
    const steps::Tensor halves =
        Place(Array(floats.shape, kNan).As(DType::kHalf), Placement::kWritable);
    steps::ConvertInto(context, Place(floats), halves);
    ASSERT_TRUE(Matches(steps::Convert(context, halves, DType::kFloat), rounded));
  });
}

TEST(Cast, WidensEveryHalf) {
  std::vector<double> values = {kInf, -kInf, kNan};
  for (int bits = 0; bits < kHalfInfinity; ++bits)
    values.insert(values.end(), {ValueOfHalf(bits), -ValueOfHalf(bits)});
  const Array all({std::ssize(values)}, values);
  Check(schema::Cast{DType::kFloat}, {all.As(DType::kHalf)}, {all});
}

TEST(Cast, RoundsToTheNearestHalfAndTiesToEven) {
  std::vector<double> floats = {kNan, kInf, 1e30, 1e-30}, rounded = {kNan, kInf, kInf, 0};
  for (int bits = 0; bits < kHalfInfinity; ++bits) {
    const double sign = Coin() ? 1 : -1, below = ValueOfHalf(bits);
    const double above = bits + 1 < kHalfInfinity ? ValueOfHalf(bits + 1) : kInf;
    const auto tie = static_cast<float>((below + ValueOfHalf(bits + 1)) / 2);
    floats.insert(floats.end(), {sign * std::nextafter(tie, 0.0F), sign * tie,
                                 sign * std::nextafter(tie, INFINITY)});
    rounded.insert(rounded.end(), {sign * below, sign * (bits % 2 ? above : below), sign * above});
  }
  CheckRounding(Array({std::ssize(floats)}, floats), Array({std::ssize(rounded)}, rounded));
}

TEST(Cast, HalvesOfEveryTailSize) {
  for (int64_t count = 0; count <= 33; ++count) {
    const Array values = Integers({count}, -2048, 2048);
    Check(schema::Cast{DType::kFloat}, {values.As(DType::kHalf)}, {values});
    CheckRounding(values, values);
  }
}

}  // namespace
}  // namespace zentf::test
