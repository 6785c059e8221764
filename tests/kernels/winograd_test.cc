// Both of Winograd's tile sizes, whichever the cost model would choose.
#include "engine/compute/windows/winograd.h"

#include <algorithm>
#include <cstdio>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

constexpr int kDirect = 0;

// A 3 x 3 convolution with `pad` zeros all round.
struct Layer {
  Layer(const Array& image, const Array& filter, int64_t pad)
      : pad(pad),
        expected(reference::Conv({.window = {.pads = {pad, pad, pad, pad}}, .epilogue = {}}, image,
                                 filter)),
        image(Place(image, Coin() ? Placement::kBeforeGuard : Placement::kAfterGuard)),
        filter(Place(filter)),
        output(GuardedOutput(expected.shape)) {}

  void Run(const Context& context, int side) const {
    const Dims &in = image.shape, &out = output.shape;
    compute::PackedForms forms;
    compute::Convolution conv;
    conv.geometry = {
        in[0], {in[1], out[1], 3, 1, 1, pad}, {in[2], out[2], 3, 1, 1, pad}, in[3], out[3]};
    // Only a filter with packed forms is ever transformed.
    conv.filter = {filter.data, DType::kFloat, side == kDirect ? nullptr : &forms};
    conv.epilogue = &compute::Epilogue::Nothing();
    const compute::Image input(image.as<float>(), in[3]);
    std::fill_n(output.as<float>(), output.size(), kNan);
    if (side == kDirect) return Convolve(context, conv, input, output.as<float>());
    ConvolveWinograd(context, conv, side, input, output.as<float>());
  }

  int64_t pad;
  Array expected;
  steps::Tensor image, filter, output;
};

void CheckLayer(const Layer& layer, std::initializer_list<int> sides = {2, 4}) {
  ForEachBackEndAndBudget([&](const Context& context) {
    for (const int side : sides) {
      layer.Run(context, side);
      ASSERT_TRUE(Matches(layer.output, layer.expected)) << "with tiles of " << side;
    }
  });
}

void CheckWinograd(const Dims& image, int64_t outputs, int64_t pad) {
  SCOPED_TRACE(StrCat(image, " to ", outputs, " channels, padded by ", pad));
  CheckLayer(Layer(Uniform(image), Uniform({3, 3, image[3], outputs}), pad));
}

TEST(Winograd, EveryTailOfTheImage) {
  for (int64_t height = 1; height <= 9; ++height) {
    for (int64_t width = 1; width <= 9; ++width) {
      const int64_t pad = Between(std::min(height, width) < 3 ? 1 : 0, 2);
      CheckWinograd({Between(1, 2), height, width, 3}, 5, pad);
    }
  }
}

TEST(Winograd, EveryTailOfChannels) {
  for (int64_t inputs = 1; inputs <= 34; ++inputs)
    CheckWinograd({1, 5, 6, inputs}, 70 - 2 * inputs + inputs / 17, 1);
}

TEST(Winograd, AcrossBlocksAndThreads) {
  CheckWinograd({2, 37, 30, 9}, 20, 1);
  CheckWinograd({1, 7, 7, 70}, 140, 1);
}

// The reference bounds each output by its own window, so a zero must be exact.
TEST(Winograd, HolesHugePixelsAndNansStayInTheirWindows) {
  constexpr int64_t kSide = 13, kChannels = 10;
  for (const double odd : {0.0, 1e4, -1e8, 1e30, kInf, kNan}) {
    for (int round = 0; round < 4; ++round) {
      Array image = Uniform({2, kSide, kSide, kChannels});
      const int64_t size = odd == 0 ? Between(3, 7) : Between(1, 2);
      const int64_t top = Between(0, kSide - size), left = Between(0, kSide - size);
      for (int64_t i = 0; i < size * size * kChannels; ++i) {
        const int64_t pixel = (top + i / kChannels / size) * kSide + left + i / kChannels % size;
        if (odd == 0 || i % kChannels == round) image[pixel * kChannels + i % kChannels] = odd;
      }
      CheckLayer(
          Layer(image.As(DType::kFloat), Uniform({3, 3, kChannels, OneOf({5, 16, 37, 80})}), 1));
    }
  }
}

TEST(Winograd, ASparseFilterGivesExactZeros) {
  Array image = Uniform({1, 9, 10, 12}), filter = Uniform({3, 3, 12, 20});
  for (Number& pixel : image.values) pixel = Coin() ? pixel : 0;
  for (Number& weight : filter.values) weight = Between(0, 40) == 0 ? weight : 0;
  CheckLayer(Layer(image, filter, 1));
}

TEST(Winograd, IsNotChosenForAFilterWhoseSumsCanBeExact) {
  const auto side_for = [](const Array& filter) {
    const steps::Tensor placed = Place(filter);
    compute::PackedForms forms;
    return WinogradSideFor(
        compute::Convolution{{1, {32, 32, 3, 1, 1, 1}, {32, 32, 3, 1, 1, 1}, 64, 64},
                             1,
                             {placed.data, placed.dtype, &forms}});
  };
  Array filter = Uniform({3, 3, 64, 64});
  EXPECT_GT(side_for(filter), 0);
  EXPECT_GT(side_for(filter.As(DType::kBFloat16)), 0);
  EXPECT_EQ(side_for(Integers(filter.shape)), 0);
  for (int64_t i = 5; i < filter.size(); i += 64) filter[i] = 0;
  EXPECT_GT(side_for(filter), 0);
  for (int64_t i = 5; i < filter.size(); i += 64) filter[i] = 0.125 * Between(-9, 9);
  EXPECT_EQ(side_for(filter), 0);
}

// Errors as a share of the outputs' root mean square.
struct Errors {
  double typical = 0, largest = 0;
};

Errors Measure(const Layer& layer, int side) {
  layer.Run(Context(), side);
  double squares = 0, squared_errors = 0, largest = 0;
  for (int64_t i = 0; i < layer.expected.size(); ++i) {
    const double exact = layer.expected[i].value;
    const double error = std::abs(layer.output.as<float>()[i] - exact);
    squares += exact * exact;
    squared_errors += error * error;
    largest = std::max(largest, error);
  }
  return {std::sqrt(squared_errors / squares),
          largest / std::sqrt(squares / layer.expected.size())};
}

// The figures in docs/testing.md are the lines that this prints. Inputs are as after a ReLU.
TEST(Winograd, ErrorBesideDirectConvolution) {
  for (const Dims& image : {Dims{1, 28, 28, 64}, Dims{1, 14, 14, 256}, Dims{1, 8, 8, 512}}) {
    const Array input = Tail().Then(Opcode::kRelu).After(Uniform(image));
    const Layer layer(input, Uniform({3, 3, image[3], 32}), 1);
    for (const int side : {kDirect, 2, 4}) {
      const Errors errors = Measure(layer, side);
      std::printf("%3d channels, %-8s rms %.1e, largest %.1e\n", static_cast<int>(image[3]),
                  side == kDirect ? "direct:" : StrCat("F(", side, "x", side, "):").c_str(),
                  errors.typical, errors.largest);
      EXPECT_LT(errors.typical, side == 4 ? 4e-6 : 1e-6);
      EXPECT_LT(errors.largest, side == 4 ? 4e-5 : 1e-5);
    }
  }
}

}  // namespace
}  // namespace zentf::test
