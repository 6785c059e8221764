// Layers on tensors whose levels are given. Their scales here are powers of two, so the float64
// reference is exact, ties included, and every comparison is for equality.
#include "engine/steps/codes.h"

#include <algorithm>
#include <optional>

#include "engine/base/error.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

namespace zentf::test {
namespace {

using steps::Tensor;

Tensor OutputOf(const Context& context, const schema::Operation& operation,
                std::vector<Tensor> inputs) {
  Tensor output;
  executor::MakeOperator(operation)(context, inputs, {&output, 1});
  return output;
}

// The multiples of `scale` from least * scale to most * scale.
struct Steps {
  Quantisation how;
  int least;
  int most;
  double scale;

  static Steps Nudged(int zero_point, double scale = 1) {
    using enum Quantisation::Kind;
    return {{OneOf({kNudged, kNudgedDividing})}, -zero_point, 255 - zero_point, scale};
  }

  // ONNX's, for signed or unsigned bytes.
  static Steps Affine(int zero_point, double scale = 1) {
    const int first = OneOf({0, -128});
    return {{Quantisation::Kind::kAffine, first, first + 255, true},
            -zero_point,
            255 - zero_point,
            scale};
  }

  static Steps Any(double scale) {
    if (Between(0, 2) == 0) return Affine(OneOf({0, 0, 1, 77, 128, 255}), scale);
    if (Coin()) return Nudged(OneOf({0, 0, 1, 77, 255}), scale);
    const int least = OneOf({-128, -127, -8}), most = least == -8 ? 7 : 127;
    return {{Quantisation::Kind::kSymmetric, least, most, Coin()}, least, most, scale};
  }

  Tensor Levels(const Context& context) const {
    const bool is_affine = how.kind == Quantisation::Kind::kAffine;
    return OutputOf(context, schema::FindLevels{how},
                    {Place(Array({}, is_affine ? scale : least * scale)),
                     Place(Array({}, is_affine ? how.least - least : most * scale))});
  }

  Tensor Quantise(const Context& context, const Array& floats) const {
    return OutputOf(context, schema::Quantise{how}, {Place(floats), Levels(context)});
  }

  Array Draw(const Dims& shape) const {
    Array values = Integers(shape, least, most);
    for (Number& each : values.values)
      each = scale * (Between(0, 3) == 0 ? OneOf({least, most}) : each.value);
    return values;
  }

  Array Round(Array values) const {
    for (Number& each : values.values) {
      const double steps = std::clamp<double>(each.value / scale, least, most);
      each = scale * (how.ties_to_even ? std::nearbyint(steps) : std::floor(steps + 0.5));
    }
    return values;
  }
};

// Nothing that is compared with it is rounded.
Array Exactly(Array values) {
  for (Number& each : values.values) each = static_cast<float>(each.value);
  return values;
}

// A convolution of codes, with what may follow it.
struct CodedLayer {
  CodedLayer(const schema::Conv& conv, const Dims& image_shape, const Dims& filter_shape,
             const Steps& of_filter)
      : conv(conv),
        of_filter(of_filter),
        image(of_image.Draw(image_shape)),
        filter(of_filter.Draw(filter_shape)) {}

  Array Sums() const { return reference::Conv(conv, image, filter); }

  void Check() {
    conv.epilogue = tail.formula;
    conv.quantises = of_output.has_value();
    conv.quantisation = of_output ? of_output->how : Quantisation();
    const Array floats = tail.After(Sums());
    const Array expected = Exactly(of_output ? of_output->Round(floats) : floats);
    SCOPED_TRACE(StrCat(image.shape, " by ", filter.shape));
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      EXPECT_TRUE(Matches(ToFloat(context, OutputOf(context, conv, Inputs(context))), expected));
    });
  }

  std::vector<Tensor> Inputs(const Context& context) const {
    std::vector<Tensor> inputs = {of_image.Quantise(context, image), Place(filter)};
    if (conv.kind == schema::Conv::Kind::kOrdinary) {
      const schema::PackFilter pack = {of_image.how, conv.window.dilations[1] > 1, true,
                                       of_filter.how};
      inputs[1] =
          OutputOf(context, pack, {inputs[1], of_image.Levels(context), of_filter.Levels(context)});
    }
    for (const Array& input : tail.inputs) {
      const bool is_coded = of_residual && input.rank() == 4;
      inputs.push_back(is_coded ? of_residual->Quantise(context, input) : Place(input));
    }
    if (of_output) inputs.push_back(of_output->Levels(context));
    return inputs;
  }

  // A batch norm, and at times a residual, a clamp and something that is left to the interpreter.
  void DrawTail() {
    const Dims shape = Sums().shape;
    tail.Then(Opcode::kSub, Integers({shape[3]}, -99, 99));
    tail.Then(Opcode::kMul, Steps::Nudged(2, 1.0 / 256).Round(Integers({shape[3]}, -1, 0)));
    tail.Then(Opcode::kAdd, Integers({shape[3]}));
    if (Coin()) {
      const Steps steps = Steps::Any(0.25);
      tail.Then(Opcode::kAdd, steps.Draw(shape));
      if (Between(0, 3) > 0) of_residual = steps;
    }
    if (Coin()) tail.Then(OneOf({Opcode::kRelu, Opcode::kRelu6}));
    if (Between(0, 3) == 0) tail.Then(Opcode::kAbs);
    if (Between(0, 3) > 0) of_output = Steps::Any(OneOf({0.125, 4.0}));
  }

  schema::Conv conv;
  Steps of_image = Steps::Any(1);
  Steps of_filter;
  Array image;
  Array filter;
  Tail tail;
  std::optional<Steps> of_residual;
  std::optional<Steps> of_output;
};

// Few enough for bytes on every CPU, the whole of a signed byte, and more than that.
Steps AnyFilterSteps() {
  const Steps small = {{Quantisation::Kind::kSymmetric, -64, 63}, -64, 63, 1};
  return Between(0, 2) == 0 ? small : Steps::Nudged(OneOf({128, 128, 0, 255}));
}

Steps SmallFilterSteps() { return {{Quantisation::Kind::kSymmetric, -8, 7}, -8, 7, 1}; }

TEST(Codes, SumsAreExactInAnyWindow) {
  for (int64_t columns = 1; columns <= 70; ++columns) {
    const schema::Window window = RandomWindow();
    const Dims filter = {Between(1, 3), Between(1, 4), OneOf({1, 2, 3, 5, 8, 17}), columns};
    CodedLayer({.window = window, .epilogue = {}}, RandomImage(window, filter, filter[2]), filter,
               AnyFilterSteps())
        .Check();
  }
}

TEST(Codes, SumsAreExactForEveryHeightOfTile) {
  for (int64_t rows = 1; rows <= 14; ++rows) {
    const int64_t depth = Between(1, 40);
    CodedLayer({}, {1, 1, rows, depth}, {1, 1, depth, OneOf({16, 64, 83})}, AnyFilterSteps())
        .Check();
  }
  CodedLayer({}, {2, 17, 19, 9}, {1, 1, 9, 20}, AnyFilterSteps()).Check();
}

TEST(Codes, TheDeepestSumsOfExtremeValuesAreExact) {
  for (const auto& [zero_point, weight] : {std::pair{128, -128}, {128, 127}, {128, 64}, {0, 255}}) {
    CodedLayer layer({}, {1, 1, 1, kMostSymmetricDepth}, {1, 1, kMostSymmetricDepth, 1},
                     Steps::Nudged(zero_point));
    layer.of_image = Steps::Nudged(OneOf({0, 255}));
    layer.image = Array(layer.image.shape, layer.of_image.least + layer.of_image.most);
    layer.filter = Array(layer.filter.shape, weight);
    layer.Check();
  }
}

// Without VNNI, a few large codes are corrected one by one, and many make the block take shorts.
TEST(Codes, PairsThatWouldSaturateAreExactWhetherFewOrMany) {
  for (const int64_t one_in : {1, 8, 200, 2000}) {
    for (int round = 0; round < 8; ++round) {
      const schema::Window window = RandomWindow();
      const Dims filter = {Between(1, 3), Between(1, 3), OneOf({2, 7, 32, 45}), Between(1, 70)};
      CodedLayer layer({.window = window, .epilogue = {}}, RandomImage(window, filter, filter[2]),
                       filter, Steps::Nudged(128));
      layer.of_image = Steps::Affine(OneOf({0, 32}));
      layer.image = Integers(layer.image.shape, 0, 20);
      for (int64_t i = 1; i < layer.image.size(); ++i) {
        if (Between(1, one_in) > 1) continue;
        layer.image[i] = layer.of_image.most;
        layer.image[i - 1] = layer.of_image.least + OneOf({1, 2, 3, 255});  // 256 is the bound.
      }
      layer.Check();
    }
  }
}

TEST(Codes, ConvolutionsWriteCodesThroughTheirEpilogues) {
  for (int round = 0; round < 60; ++round) {
    const schema::Window window = RandomWindow();
    const Dims filter = {Between(1, 2), Between(1, 2), Between(1, 9), Between(1, 80)};
    CodedLayer layer({.window = window, .epilogue = {}}, RandomImage(window, filter, filter[2]),
                     filter, SmallFilterSteps());
    layer.DrawTail();
    layer.Check();
  }
}

TEST(Codes, DepthwiseConvolutions) {
  for (int64_t channels = 1; channels <= 40; ++channels) {
    const int64_t taps = OneOf({3, 3, 5, 7});
    const bool is_usual = Between(0, 3) > 0;
    const schema::Window window = is_usual ? Strided(Between(1, 2)) : RandomWindow();
    const Dims filter = {is_usual ? taps : 2, taps, channels, 1};
    Dims image = RandomImage(window, filter, channels);
    image[2] += OneOf({0, 7, 20});
    CodedLayer layer({schema::Conv::Kind::kDepthwise, window, {}, {}}, image, filter,
                     SmallFilterSteps());
    layer.DrawTail();
    layer.Check();
  }
}

TEST(Codes, AnInfiniteTermGivesWhatFloatsGive) {
  CodedLayer layer({}, {1, 2, 5, 8}, {1, 1, 8, 20}, SmallFilterSteps());
  layer.tail.Then(Opcode::kSub, 0.5F).Then(Opcode::kMul, INFINITY);
  layer.Check();
  layer.of_output = Steps::Any(1);
  layer.Check();
}

TEST(Codes, MaxPooling) {
  for (const int64_t channels : {1, 3, 16, 31, 32, 33, 64, 70}) {
    schema::Window window = RandomWindow();
    window.dilations = {1, 1};
    const schema::Pool pool = {false, {Between(1, 3), Between(1, 3)}, window, {}};
    const Steps steps = Steps::Any(0.5);
    const Array image = steps.Draw(RandomImage(window, {pool.size[0], pool.size[1]}, channels));
    const Array expected = reference::Pool(pool, image);
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      const Tensor pooled = OutputOf(context, pool, {steps.Quantise(context, image)});
      EXPECT_EQ(pooled.dtype, DType::kCodes);
      EXPECT_TRUE(Matches(ToFloat(context, pooled), expected));
    });
  }
}

TEST(Codes, RoundingHasEveryTailAndEveryTie) {
  for (int64_t channels = 1; channels <= 70; ++channels) {
    const Steps steps = Steps::Any(4);
    const Array floats = Integers({1, 2, Between(1, 5), channels}, -1200, 1200);
    const Array expected = steps.Round(floats);
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      EXPECT_TRUE(Matches(ToFloat(context, steps.Quantise(context, floats)), expected));
      EXPECT_TRUE(Matches(
          OutputOf(context, schema::FakeQuant{steps.how}, {Place(floats), steps.Levels(context)}),
          expected));
    });
  }
}

TEST(Codes, CalibratedChannelsKeepTheirOwnRanges) {
  for (int64_t channels = 1; channels <= 70; channels += 3) {
    const Quantisation how = {.kind = Quantisation::Kind::kCalibrated, .per_channel = true};
    Array lows({channels}), highs({channels}), floats({1, 1, 3, channels});
    Array expected = floats;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const Steps own = Steps::Nudged(Between(0, 255), OneOf({0.25, 1.0, 8.0}));
      lows[channel] = own.least * own.scale;
      highs[channel] = own.most * own.scale;
      for (int64_t at = channel; at < floats.size(); at += channels) {
        floats[at] = at == 0 ? -kInf : at == 1 ? kInf : own.scale * (Between(-300, 300) + 0.25);
        expected[at] = own.Round(Array({}, floats[at]))[0];
      }
    }
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      const Tensor levels = OutputOf(context, schema::FindLevels{how}, {Place(lows), Place(highs)});
      const Tensor codes = OutputOf(context, schema::Quantise{how}, {Place(floats), levels});
      EXPECT_TRUE(Matches(ToFloat(context, codes), expected));
    });
  }
}

TEST(Codes, PartsAreJoinedWhateverTheirLevels) {
  const Steps whole = Steps::Nudged(9, 2), other = Steps::Any(1);
  const std::vector parts = {whole.Draw({2, 3, 3, 19}), other.Draw({2, 3, 3, 5}),
                             Integers({2, 3, 3, 40}, -50, 600)};
  ForEachIntegerBackEndGuarded([&](const Context& context) {
    const Tensor joined = OutputOf(context, schema::Quantise{whole.how, 3},
                                   {whole.Quantise(context, parts[0]), whole.Levels(context),
                                    other.Quantise(context, parts[1]), Place(parts[2])});
    EXPECT_TRUE(Matches(ToFloat(context, joined), whole.Round(Concatenate(parts, 3))));
  });
}

TEST(Codes, TwoBranchesAreAdded) {
  const Dims shape = {1, 20, 20, 21};
  const Steps first = Steps::Any(1), second = Steps::Any(0.5), sum = Steps::Any(2);
  const Array a = first.Draw(shape), b = second.Draw(shape), bias = Integers({21});
  Tail tail;
  tail.Then(Opcode::kAdd, b).Then(Opcode::kAdd, bias).Then(Opcode::kRelu);
  ForEachIntegerBackEndGuarded([&](const Context& context) {
    const Tensor codes = OutputOf(context, schema::Quantise{sum.how, 1, tail.formula},
                                  {first.Quantise(context, a), sum.Levels(context),
                                   second.Quantise(context, b), Place(bias)});
    EXPECT_TRUE(Matches(ToFloat(context, codes), sum.Round(tail.After(a))));
  });
}

// In one pass, unless the scales are too far apart for that.
TEST(Codes, AffineCodesAreAddedWithEveryTail) {
  for (int64_t channels = 1; channels <= 135; channels += channels < 70 ? 1 : 13) {
    const Dims shape = {1, 1, channels < 135 ? 1 : 999, channels};
    const Steps first = Steps::Affine(Between(0, 255)),
                second = Steps::Affine(Between(0, 255), OneOf({0.5, 1.0, 1024.0})),
                sum = Steps::Affine(Between(0, 255), 2);
    const Array a = first.Draw(shape), b = second.Draw(shape);
    Tail tail;
    tail.Then(Opcode::kAdd, b);
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      const Tensor codes =
          OutputOf(context, schema::Quantise{sum.how, 1, tail.formula},
                   {first.Quantise(context, a), sum.Levels(context), second.Quantise(context, b)});
      EXPECT_TRUE(Matches(ToFloat(context, codes), sum.Round(tail.After(a))));
    });
  }
}

TEST(Codes, ASpanHoldsZeroAndBothExtremesWhereverTheyAre) {
  for (int64_t count = 2; count < 30000; count += count < 70 ? 1 : count) {
    Array values = Uniform({count});
    const int64_t place = OneOf<int64_t>({0, count - 1, Between(0, count - 1)});
    values[place] = 3;
    values[(place + Between(1, count - 1)) % count] = -2;
    test::Check(schema::Span(), {values}, {Array({}, -2), Array({}, 3)});
    test::Check(schema::Span(), {Array({count}, 5)}, {Array({}, 0), Array({}, 5)});
  }
  test::Check(schema::Span(), {Array({0})}, {Array({}, 0), Array({}, 0)});
}

TEST(Codes, NoCodeStandsForNan) {
  for (const int64_t place : {0, 63, 64, 76}) {
    Array floats({1, 1, 7, 11});
    floats[place] = kNan;
    const Steps steps = Steps::Any(1);
    ForEachIntegerBackEndGuarded([&](const Context& context) {
      EXPECT_THROW(steps.Quantise(context, floats), InvalidArgument);
    });
  }
}

}  // namespace
}  // namespace zentf::test
