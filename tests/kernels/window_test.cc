// Convolutions and pooling.
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using Kind = schema::Conv::Kind;

constexpr schema::Window kSame = {{1, 1}, {1, 1}, {}, true};

schema::Window Strided(int64_t stride) { return {{stride, stride}, {1, 1}, {}, true}; }

schema::Window RandomWindow() {
  schema::Window window = {{Between(1, 3), Between(1, 3)}, {1, 1}, {}, Coin()};
  if (Between(0, 2) == 0) window.dilations = {Between(1, 3), Between(1, 3)};
  if (Between(0, 2) == 0)
    window.pads = {Between(0, 3), Between(0, 3), Between(0, 3), Between(0, 3)};
  return window;
}

// Large enough for one window of `taps`, but often smaller than that before the padding.
Dims RandomImage(const schema::Window& window, const Dims& taps, int64_t channels) {
  const auto side = [&](int axis) {
    const int64_t reach = (taps[axis] - 1) * window.dilations[axis] + 1;
    const int64_t least =
        window.same ? 1 : reach - window.pads[2 * axis] - window.pads[2 * axis + 1];
    return std::max<int64_t>(1, least) + Between(0, 8);
  };
  return {Between(1, 2), side(0), side(1), channels};
}

void CheckConv(Kind kind, const schema::Window& window, const Array& image, const Array& filter,
               Tail (*make_tail)(const Dims&) = UsualTail, bool bfloat16 = false) {
  schema::Conv conv = {kind, window, bfloat16, {}};
  const Array raw = reference::Conv(conv, image, filter);
  const Tail tail = make_tail(raw.shape);
  conv.epilogue = tail.formula;
  Check(conv, tail.Following({image, Weight(filter)}), {tail.After(raw)});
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
  schema::Conv conv = {
      kind, window, false, {}, static_cast<int32_t>(parts.size()), prologue.formula};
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
    const schema::Conv conv = {Kind::kOrdinary, Strided(stride), false, {}};
    const Array image = Uniform({1, 16, 16, 48}), filter = Weight(Uniform({3, 3, 48, 48}));
    CheckFailedAllocations(conv, {image, filter}, reference::Conv(conv, image, filter));
  }
}

TEST(Conv, RejectsShapesThatDoNotFit) {
  const schema::Conv depthwise = {Kind::kDepthwise, {}, false, {}};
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
    schema::Conv& conv = chain.stages.emplace_back(link.kind, link.window, false, Formula());
    inputs.push_back(Weight(Integers(link.filter, -1, 1)));
    expected = reference::Conv(conv, expected, inputs.back());
    const Tail tail = UsualTail(expected.shape);
    conv.epilogue = tail.formula;
    expected = tail.After(expected);
    inputs = tail.Following(inputs);
  }
  Check(chain, inputs, {expected});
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
  const schema::Conv forward = {Kind::kOrdinary, window, false, {}};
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

void CheckPool(schema::Pool pool, const Array& image, Tail (*make_tail)(const Dims&) = UsualTail) {
  const Array raw = reference::Pool(pool, image);
  const Tail tail = make_tail(raw.shape);
  pool.epilogue = tail.formula;
  Check(pool, tail.Following({image}), {tail.After(raw)});
}

TEST(Pool, RandomWindows) {
  for (int round = 0; round < 200; ++round) {
    schema::Pool pool = {Coin(), {Between(1, 4), Between(1, 4)}, RandomWindow(), {}};
    pool.window.dilations = {1, 1};
    const Dims image = RandomImage(pool.window, {pool.size[0], pool.size[1]}, round % 70 + 1);
    CheckPool(pool, Uniform(image, -2, 1), round % 8 == 0 ? RandomTail : UsualTail);
  }
}

TEST(Pool, LargeAndEmpty) {
  for (const bool average : {false, true}) {
    CheckPool({average, {3, 3}, Strided(2), {}}, Uniform({2, 45, 44, 40}));
    CheckPool({average, {32, 32}, {}, {}}, Uniform({1, 32, 32, 5}));
    for (const Dims& shape : {Dims{0, 4, 4, 3}, Dims{1, 4, 4, 0}, Dims{1, 0, 4, 3}}) {
      CheckPool({average, {2, 2}, kSame, {}}, Array(shape));
    }
  }
}

TEST(Pool, NoStartingValueLeaksOut) {
  for (const bool average : {false, true}) {
    for (const double value : {kNan, -kInf, -5.0}) {
      CheckPool({average, {3, 3}, kSame, {}}, Array({1, 4, 4, 19}, value));
    }
    for (int64_t pixel = 0; pixel < 4; ++pixel) {
      Array image = Uniform({1, 2, 2, 19});
      for (int64_t channel = 0; channel < 19; ++channel) image[pixel * 19 + channel] = kNan;
      CheckPool({average, {2, 2}, {}, {}}, image);
    }
  }
}

}  // namespace
}  // namespace zentf::test
