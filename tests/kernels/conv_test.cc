#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

namespace zentf::test {
namespace {

using Kind = schema::Conv::Kind;

// Asks a depthwise convolution for its second output every other time.
std::vector<Array> WithRowMeans(schema::Conv& conv, const Array& result) {
  conv.row_means = conv.kind == Kind::kDepthwise && Coin();
  if (!conv.row_means) return {result};
  return {result, reference::Reduce({schema::Reduce::Kind::kMean, -2, 1, true}, result)};
}

void CheckConv(Kind kind, const schema::Window& window, const Array& image, const Array& filter,
               Tail (*make_tail)(const Dims&) = UsualTail, bool bfloat16 = false) {
  schema::Conv conv = {kind, window, {.bfloat16 = bfloat16}, {}};
  const Array raw = reference::Conv(conv, image, filter);
  const Tail tail = make_tail(raw.shape);
  conv.epilogue = tail.formula;
  const std::vector<Array> expected = WithRowMeans(conv, tail.After(raw));
  Check(conv, tail.Following({image, Weight(filter)}), expected);
}

void CheckRandomConv(Kind kind, int64_t channels, int64_t third, int64_t fourth) {
  const schema::Window window = RandomWindow();
  const Dims filter = {Between(1, 4), Between(1, 5), third, fourth};
  CheckConv(kind, window, Integers(RandomImage(window, filter, channels)),
            Integers(filter).As(Between(0, 5) == 0 ? DType::kBFloat16 : DType::kFloat));
}

TEST(Conv, RandomWindows) {
  for (int round = 0; round < 150; ++round) {
    const int64_t channels = OneOf({1, 2, 3, 8, 17});
    CheckRandomConv(Kind::kOrdinary, channels, channels, Between(1, 70));
  }
}

TEST(Conv, Groups) {
  for (int round = 0; round < 60; ++round) {
    const int64_t groups = Between(2, 5), inputs = Between(1, 5);
    CheckRandomConv(Kind::kOrdinary, groups * inputs, inputs, groups * OneOf({1, 2, 4, 19}));
  }
  CheckConv(Kind::kOrdinary, kSame, Integers({2, 15, 14, 64}), Integers({3, 3, 8, 64}));
}

TEST(Conv, GroupsNarrowerThanAVector) {
  for (int64_t round = 0; round < 90; ++round) {
    const int64_t in_group = int64_t{2} << round % 3, channels = (round / 3 % 10 + 2) * in_group;
    CheckRandomConv(Kind::kOrdinary, channels, in_group, channels);
    Array image = Uniform({1, Between(1, 4), round / 3 + 1, channels});
    image[Between(0, image.size() - 1)] = OneOf({kNan, kInf});  // It must stay in its group.
    CheckConv(Kind::kOrdinary, Strided(Between(1, 2)), image,
              Uniform({3, 3, in_group, channels}).As(OneOf({DType::kFloat, DType::kBFloat16})));
  }
}

TEST(Conv, LayersOfRealNetworks) {
  CheckConv(Kind::kOrdinary, {{2, 2}, {1, 1}, {3, 3, 3, 3}, false}, Integers({1, 38, 35, 3}),
            Integers({7, 7, 3, 64}));
  CheckConv(Kind::kOrdinary, {}, Integers({2, 13, 13, 72}), Integers({1, 1, 72, 144}));
  CheckConv(Kind::kOrdinary, Strided(2), Integers({2, 13, 14, 72}), Integers({1, 1, 72, 40}));
  CheckConv(Kind::kOrdinary, kSame, Integers({1, 9, 9, 130}), Integers({1, 7, 130, 33}));
  CheckConv(Kind::kOrdinary, kSame, Integers({1, 9, 9, 130}), Integers({7, 1, 130, 33}));
  CheckConv(Kind::kOrdinary, Strided(2), Integers({1, 4, 3, 150}), Integers({3, 3, 150, 160}));
  CheckConv(Kind::kOrdinary, kSame, Uniform({2, 17, 15, 35}), Uniform({3, 3, 35, 50}));
}

TEST(Conv, RandomEpilogues) {
  for (int round = 0; round < 20; ++round) {
    const Array image = Uniform({Between(1, 2), Between(1, 9), Between(1, 9), 18});
    CheckConv(Kind::kOrdinary, kSame, image, Uniform({3, 3, OneOf({6, 18}), 21}), RandomTail);
    CheckConv(Kind::kDepthwise, kSame, image, Uniform({3, 3, 18, Between(1, 2)}), RandomTail);
  }
}

TEST(Conv, BFloat16ProductsOfIntegersAreExact) {
  for (int round = 0; round < 12; ++round) {
    const schema::Window window = RandomWindow();
    const Dims filter = {Between(1, 2), Between(1, 3), Between(15, 35), Between(64, 80)};
    CheckConv(Kind::kOrdinary, window, Integers(RandomImage(window, filter, filter[2])),
              Integers(filter), UsualTail, true);
  }
}

// The image comes in parts of these widths, and passes through a formula before the padding.
void CheckMadeInput(Kind kind, const schema::Window& window, Dims shape, const Dims& widths,
                    const Dims& filter_shape, Tail (*make_prologue)(const Dims&) = UsualTail) {
  std::vector<Array> parts;
  for (const int64_t width : widths) {
    shape[3] = width;
    parts.push_back(Integers(shape));
  }
  const Array whole = Concatenate(parts, 3), filter = Weight(Integers(filter_shape));
  const Tail prologue = make_prologue(whole.shape);
  schema::Conv conv = {kind, window, {}, {}, static_cast<int32_t>(parts.size()), prologue.formula};
  const Array raw = reference::Conv(conv, prologue.After(whole), filter);
  const Tail tail = UsualTail(raw.shape);
  conv.epilogue = tail.formula;
  std::vector<Array> inputs = tail.Following({parts[0], filter});
  inputs.insert(inputs.end(), parts.begin() + 1, parts.end());
  Check(conv, prologue.Following(inputs), {tail.After(raw)});
}

TEST(Conv, PartsAndPrologues) {
  for (int round = 0; round < 120; ++round) {
    Dims widths = {Between(1, 20)};
    for (int64_t more = Between(0, 3); more > 0; --more) widths.push_back(Between(0, 20));
    int64_t channels = 0;
    for (const int64_t width : widths) channels += width;
    const bool pointwise = Coin(), depthwise = round % 4 == 0;
    const int64_t groups = channels % 2 == 0 && round % 4 == 1 ? 2 : 1;
    const schema::Window window = pointwise ? schema::Window() : RandomWindow();
    const Dims filter = {pointwise ? 1 : Between(1, 3), pointwise ? 1 : 3, channels / groups,
                         depthwise ? 1 : groups * Between(1, 35)};
    CheckMadeInput(depthwise ? Kind::kDepthwise : Kind::kOrdinary, window,
                   RandomImage(window, filter, 0), widths, filter);
  }
}

TEST(Conv, PartsAndProloguesOfRealNetworks) {
  const auto none = [](const Dims&) { return Tail(); };
  const auto gate = [](const Dims& shape) {
    return Tail().Then(Opcode::kMul, Integers({shape[0], 1, 1, shape[3]}));
  };
  const auto enlarging = [](const Dims&) {
    return Tail().Then(Opcode::kAdd, Integers({3, 1, 1, 1}));
  };
  CheckMadeInput(Kind::kOrdinary, {}, {2, 9, 9, 0}, {400, 32, 32, 441}, {1, 1, 905, 40});
  CheckMadeInput(Kind::kOrdinary, {}, {2, 9, 9, 0}, {400, 32, 32, 441}, {1, 1, 905, 40}, none);
  CheckMadeInput(Kind::kOrdinary, Strided(2), {1, 70, 75, 0}, {3}, {3, 3, 3, 16});
  CheckMadeInput(Kind::kOrdinary, {}, {1, 1, 2, 0}, {500, 32}, {1, 1, 532, 300});
  CheckMadeInput(Kind::kOrdinary, {}, {3, 11, 10, 0}, {96}, {1, 1, 96, 24}, gate);
  CheckMadeInput(Kind::kOrdinary, kSame, {1, 16, 17, 0}, {21, 43}, {3, 3, 64, 48});
  CheckMadeInput(Kind::kOrdinary, kSame, {1, 16, 17, 0}, {21, 43}, {3, 3, 64, 48}, none);
  CheckMadeInput(Kind::kOrdinary, kSame, {1, 4, 5, 0}, {3, 4}, {2, 2, 7, 9}, enlarging);
  CheckMadeInput(Kind::kOrdinary, kSame, {0, 4, 5, 0}, {3, 4}, {2, 2, 7, 9});
  CheckRejects(schema::Conv{.window = {}, .epilogue = {}, .parts = 2},
               {Array({1, 4, 4, 3}), Array({1, 1, 5, 2}), Array({1, 4, 5, 2})},
               {"[1,4,4,3]", "[1,4,5,2]"});
}

// Wide enough for the cost model to choose Winograd.
TEST(Conv, EpiloguesOfWide3x3Layers) {
  for (int round = 0; round < 8; ++round) {
    CheckConv(Kind::kOrdinary, kSame, Uniform({1, Between(11, 16), Between(11, 16), 48}),
              Uniform({3, 3, 48, Between(33, 48)}), round % 2 == 0 ? RandomTail : UsualTail);
  }
}

// Winograd would spread them over a whole tile, and turn an infinity into NaN.
TEST(Conv, NanAndInfinityReachOnlyTheirWindows) {
  for (const double odd : {kNan, kInf, -kInf}) {
    for (const Kind kind : {Kind::kOrdinary, Kind::kDepthwise}) {
      Array image = Uniform({1, 16, 16, 32});
      image[Between(0, image.size() - 1)] = odd;
      CheckConv(kind, kSame, image, Uniform({3, 3, 32, kind == Kind::kOrdinary ? 32 : 1}),
                [](const Dims&) { return Tail().Then(Opcode::kRelu6); });
    }
  }
}

TEST(Conv, EmptyImages) {
  for (const Dims& image : {Dims{0, 8, 8, 3}, Dims{1, 0, 8, 3}, Dims{1, 8, 0, 3}}) {
    for (const Kind kind : {Kind::kOrdinary, Kind::kDepthwise}) {
      CheckConv(kind, Strided(2), Array(image), Integers({3, 3, 3, 5}));
      CheckConv(kind, {{1, 1}, {1, 1}, {2, 2, 2, 2}, false}, Array(image), Integers({3, 3, 3, 1}));
    }
  }
  CheckConv(Kind::kOrdinary, {}, Integers({1, 2, 5, 3}), Integers({3, 3, 3, 5}));
}

TEST(Conv, SurvivesFailedAllocations) {
  for (const int64_t stride : {1, 2}) {
    const schema::Conv conv = {Kind::kOrdinary, Strided(stride), {}, {}};
    const Array image = Uniform({1, 16, 16, 48}), filter = Weight(Uniform({3, 3, 48, 48}));
    CheckFailedAllocations(conv, {image, filter}, reference::Conv(conv, image, filter));
  }
}

TEST(Conv, RejectsShapesThatDoNotFit) {
  const schema::Conv depthwise = {Kind::kDepthwise, {}, {}, {}};
  CheckRejects(schema::Conv(), {Array({4, 4, 3}), Array({1, 1, 3, 2})}, {"[4,4,3]"});
  CheckRejects(schema::Conv(), {Array({1, 4, 4, 3}), Array({1, 3, 2})}, {"[1,3,2]"});
  CheckRejects(schema::Conv(), {Array({1, 4, 4, 3}), Array({1, 1, 2, 2})},
               {"[1,4,4,3]", "[1,1,2,2]"});
  CheckRejects(schema::Conv(), {Array({1, 4, 4, 4}), Array({1, 1, 2, 3})},
               {"[1,4,4,4]", "[1,1,2,3]"});
  CheckRejects(schema::Conv(), {Array({1, 4, 4, 3}), Array({1, 1, 0, 2})}, {"[1,1,0,2]"});
  CheckRejects(schema::Conv(), {Array({1, 2, 2, 1}), Array({5, 5, 1, 1})}, {"[1,2,2,1]"});
  CheckRejects(depthwise, {Array({1, 4, 4, 4}), Array({1, 1, 2, 1})}, {"[1,4,4,4]", "[1,1,2,1]"});
}

TEST(Depthwise, RandomWindowsAndMultipliers) {
  for (int round = 0; round < 120; ++round) {
    const int64_t channels = Between(1, 40);
    CheckRandomConv(Kind::kDepthwise, channels, channels, OneOf({1, 1, 1, 2, 3}));
  }
}

TEST(Depthwise, LongRowsAndWideFilters) {
  for (const int64_t taps : {3, 7, 40}) {
    for (const schema::Window& window :
         {kSame, Strided(2), schema::Window{.pads = {0, 0, 300, 290}}}) {
      CheckConv(Kind::kDepthwise, window, Integers({1, 2, 1100, 9}), Integers({1, taps, 9, 1}));
    }
  }
}

TEST(Depthwise, EveryWidthOfTheTunedFilters) {
  for (const int64_t side : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      for (int64_t width = 1; width <= 30; ++width) {
        const int64_t channels = Between(2, 36);
        CheckConv(Kind::kDepthwise, Strided(stride), Integers({1, Between(1, 7), width, channels}),
                  Integers({side, side, channels, 1}));
      }
    }
  }
  CheckConv(Kind::kDepthwise, kSame, Integers({2, 28, 29, 72}), Integers({3, 3, 72, 1}));
}

struct Link {
  Kind kind;
  schema::Window window;
  Dims filter;
};

void CheckChain(const Dims& image, const std::vector<Link>& links) {
  schema::ConvChain chain;
  std::vector<Array> inputs = {Integers(image, -1, 1)};
  Array expected = inputs[0];
  for (const Link& link : links) {
    schema::Conv& conv = chain.stages.emplace_back(link.kind, link.window, Precision(), Formula());
    inputs.push_back(Weight(Integers(link.filter, -1, 1)));
    expected = reference::Conv(conv, expected, inputs.back());
    const Tail tail = UsualTail(expected.shape);
    conv.epilogue = tail.formula;
    expected = tail.After(expected);
    inputs = tail.Following(inputs);
  }
  const std::vector<Array> outputs = WithRowMeans(chain.stages.back(), expected);
  Check(chain, inputs, outputs);
}

TEST(ConvChain, RandomBlocks) {
  for (int round = 0; round < 90; ++round) {
    const int64_t narrow = Between(1, 9), wide = Between(2, 26), multiplier = OneOf({1, 1, 1, 2});
    const Link middle = {Kind::kDepthwise, RandomWindow(), {Between(1, 5), 3, wide, multiplier}};
    Dims image = RandomImage(middle.window, middle.filter, round % 3 == 0 ? wide : narrow);
    image[1] += Between(0, 25);
    std::vector<Link> links = {middle};
    const int64_t side = OneOf({1, 1, 2});
    if (round % 3 != 0)
      links.insert(links.begin(), {Kind::kOrdinary, kSame, {side, side, narrow, wide}});
    if (round % 3 != 1) links.push_back({Kind::kOrdinary, {}, {1, 1, wide * multiplier, narrow}});
    CheckChain(image, links);
  }
}

TEST(ConvChain, StripsAcrossThreadsAndImages) {
  for (const int64_t stride : {1, 2}) {
    CheckChain({3, 41, 26, 8}, {{Kind::kOrdinary, {}, {1, 1, 8, 40}},
                                {Kind::kDepthwise, Strided(stride), {3, 3, 40, 1}},
                                {Kind::kOrdinary, {}, {1, 1, 40, 12}}});
  }
  CheckChain({1, 111, 60, 3}, {{Kind::kOrdinary, Strided(2), {3, 3, 3, 32}},
                               {Kind::kDepthwise, kSame, {5, 5, 32, 1}},
                               {Kind::kOrdinary, {}, {1, 1, 32, 16}}});
  CheckChain({0, 5, 5, 4},
             {{Kind::kDepthwise, kSame, {3, 3, 4, 1}}, {Kind::kOrdinary, {}, {1, 1, 4, 2}}});
}

void CheckTransposed(const schema::Window& window, const Dims& shape, const Dims& filter_shape,
                     Tail (*make_tail)(const Dims&) = UsualTail) {
  const Array filter = Integers(filter_shape);
  const schema::Conv forward = {Kind::kOrdinary, window, {}, {}};
  const Array image = Integers(reference::Conv(forward, Array(shape), filter).shape);
  const Tail tail = make_tail(shape);
  const Array sizes({4}, std::vector<double>(shape.begin(), shape.end()));
  Check(schema::ConvTranspose{window, tail.formula},
        tail.Following({sizes.As(DType::kInt32), Weight(filter), image}),
        {tail.After(reference::ConvTranspose(window, shape, filter, image))});
}

TEST(ConvTranspose, RandomWindows) {
  for (int round = 0; round < 120; ++round) {
    const schema::Window window = RandomWindow();
    const Dims filter = {Between(1, 4), Between(1, 4), Between(1, 35), Between(1, 9)};
    CheckTransposed(window, RandomImage(window, filter, filter[2]), filter,
                    round % 6 == 0 ? RandomTail : UsualTail);
  }
}

TEST(ConvTranspose, Groups) {
  const schema::Window window = Strided(2);
  std::vector<Array> filters, images, results;
  for (int group = 0; group < 3; ++group) {
    filters.push_back(Integers({3, 3, 5, 4}));
    images.push_back(Integers(
        reference::Conv({.window = window, .epilogue = {}}, Array({2, 6, 7, 5}), filters[0])
            .shape));
    results.push_back(
        reference::ConvTranspose(window, {2, 6, 7, 5}, filters.back(), images.back()));
  }
  const Tail tail = Tail().Then(Opcode::kBiasAdd, Integers({15}));
  const Array sizes = Array({4}, {2, 6, 7, 15}).As(DType::kInt32);
  Check(schema::ConvTranspose{window, tail.formula},
        tail.Following({sizes, Weight(Concatenate(filters, 3)), Concatenate(images, 3)}),
        {tail.After(Concatenate(results, 3))});
}

TEST(ConvTranspose, LargeAndEmpty) {
  CheckTransposed(Strided(2), {2, 30, 26, 24}, {4, 4, 24, 40});
  CheckTransposed(Strided(2), {1, 40, 40, 32}, {2, 2, 32, 64});
  CheckTransposed(Strided(2), {0, 4, 4, 3}, {3, 3, 3, 2});
  CheckTransposed({}, {1, 2, 4, 3}, {3, 3, 3, 2});  // No window fits, so the output is zero.
}

TEST(ConvTranspose, RejectsAnOutputShapeThatDoesNotFit) {
  const Array sizes = Array({4}, {1, 9, 9, 3}).As(DType::kInt32);
  CheckRejects(schema::ConvTranspose{Strided(2), {}},
               {sizes, Array({3, 3, 3, 2}), Array({1, 4, 4, 2})}, {"[1,9,9,3]", "[1,4,4,2]"});
}

}  // namespace
}  // namespace zentf::test
