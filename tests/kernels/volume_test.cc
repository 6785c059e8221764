// Convolutions and pooling in three dimensions.
#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

namespace zentf::test {
namespace {

// `taps` are as in a filter: height, width, depth.
Dims RandomVolume(const auto& operation, const Dims& taps, int64_t channels) {
  Dims shape = RandomImage(operation.window, taps, channels);
  shape.insert(1, RandomImage(operation.across, {taps[2], 1}, 1)[1]);
  return shape;
}

Dims RandomTaps() { return {Between(1, 3), Between(1, 3), Between(1, 3)}; }

template <typename Operation>
void CheckWithTail(Operation operation, const std::vector<Array>& inputs, const Array& raw,
                   bool any_tail = false) {
  const Tail tail = any_tail ? RandomTail(raw.shape) : UsualTail(raw.shape);
  operation.epilogue = tail.formula;
  Check(operation, tail.Following(inputs), {tail.After(raw)});
}

void CheckConv(const schema::Conv3D& conv, const Dims& volume, const Dims& filter,
               bool any_tail = false) {
  const Array x = Uniform(volume), w = Weight(Uniform(filter));
  CheckWithTail(conv, {x, w}, reference::Conv3D(conv, x, w), any_tail);
}

TEST(Conv3D, RandomWindowsAndGroupsOnEveryTail) {
  for (int64_t outputs = 1; outputs <= 34; ++outputs) {
    const schema::Conv3D conv = {RandomWindow(), RandomWindow(), {}, {}};
    const Dims taps = RandomTaps();
    const int64_t groups = outputs % 3 == 0 ? 3 : 1,
                  inputs = outputs % 2 == 0 ? 1 : outputs / 2 + 1;
    CheckConv(conv, RandomVolume(conv, taps, groups * inputs),
              {taps[0], taps[1], taps[2], inputs, outputs}, outputs % 8 == 0);
  }
}

TEST(Conv3D, WinogradAndFramesThatAreNotStacked) {
  CheckConv({kSame, kSame, {}, {}}, {1, 3, 12, 13, 16}, {3, 3, 3, 16, 33});
  CheckConv({{}, kSame, {}, {}}, {2, 3, 5, 4, 6}, {3, 3, 1, 6, 5});
  CheckConv({{}, kSame, {}, {}}, {2, 3, 5, 4, 6}, {3, 3, 1, 1, 6});
  CheckConv({kSame, kSame, {}, {}}, {0, 3, 5, 4, 6}, {3, 3, 3, 6, 5});
}

TEST(Conv3D, FramesThatAreReadWhereTheyLie) {
  for (int round = 0; round < 30; ++round) {
    const schema::Conv3D conv = {
        RandomWindow(), round % 3 == 0 ? schema::Window() : RandomWindow(), {}, {}};
    const Dims taps = round % 3 == 0 ? Dims{1, 1, Between(2, 9)} : RandomTaps();
    const int64_t groups = round % 4 == 0 ? 2 : 1, inputs = 8 + round % 9;
    CheckConv(conv, RandomVolume(conv, taps, groups * inputs),
              {taps[0], taps[1], taps[2], inputs, groups * Between(1, 9)}, round % 5 == 0);
  }
}

TEST(Conv3D, FewOutputsAreSumsOfFrames) {
  for (int round = 0; round < 24; ++round) {
    const schema::Conv3D conv = {RandomWindow(), RandomWindow(), {}, {}};
    const Dims taps = {Between(1, 2), Between(1, 3), Between(2, 6)};
    Dims volume = RandomVolume(conv, taps, round % 11 + 1);
    for (int axis = 1; axis <= 3; ++axis) volume[axis] += 12;
    CheckConv(conv, volume, {taps[0], taps[1], taps[2], volume[4], round % 4 / 2 + 1},
              round % 5 == 0);
  }
  CheckConv({kSame, {}, {}, {}}, {1, 40, 170, 170, 1}, {1, 1, 2, 1, 1});  // In two blocks.
}

TEST(Conv3D, BFloat16ProductsOfIntegersAreExact) {
  for (const int64_t channels : {2, 9, 32}) {
    const schema::Conv3D conv = {kSame, kSame, {.bfloat16 = true}, {}};
    const Array x = Integers({1, 4, 3, 5, channels}), w = Weight(Integers({1, 2, 3, channels, 33}));
    Check(conv, {x, w}, {reference::Conv3D(conv, x, w)});
  }
}

// The epilogue's rows go on from block to block.
TEST(Conv3D, MoreFramesThanOneBlockHolds) {
  const schema::Conv3D conv = {kSame, {.strides = {16, 16}}, {}, {}};
  const Array x = Integers({2, 7, 100, 100, 2}), w = Weight(Integers({1, 1, 9, 2, 3}));
  const Array raw = reference::Conv3D(conv, x, w);
  const Tail tail =
      Tail().Then(Opcode::kAdd, Integers(raw.shape)).Then(Opcode::kMax, Integers(raw.shape));
  Check(schema::Conv3D{conv.across, conv.window, {}, tail.formula}, tail.Following({x, w}),
        {tail.After(raw)});
}

void CheckTransposed(const schema::ConvTranspose3D& conv, const Dims& shape, const Dims& filter) {
  const Array w = Weight(Uniform(filter));
  const Array x =
      Uniform(reference::Conv3D({conv.across, conv.window, {}, {}}, Array(shape), w).shape);
  const Array sizes = Array({5}, std::vector<double>(shape.begin(), shape.end())).As(DType::kInt32);
  CheckWithTail(conv, {sizes, w, x}, reference::ConvTranspose3D(conv, shape, w, x));
}

TEST(ConvTranspose3D, RandomWindowsOnEveryTail) {
  for (int64_t outputs = 1; outputs <= 34; ++outputs) {
    const schema::ConvTranspose3D conv = {RandomWindow(), RandomWindow(), {}};
    const Dims taps = RandomTaps();
    CheckTransposed(conv, RandomVolume(conv, taps, outputs),
                    {taps[0], taps[1], taps[2], outputs, Between(1, 5)});
  }
}

TEST(ConvTranspose3D, ManySmallVolumes) {
  CheckTransposed(schema::ConvTranspose3D(), {40, 6, 7, 1, 1}, {7, 1, 6, 1, 5});
  CheckTransposed(schema::ConvTranspose3D(), {3, 4, 6, 7, 2}, {6, 7, 1, 2, 5});
}

TEST(ConvTranspose3D, MoreFramesThanOneBlockHolds) {
  CheckTransposed({kSame, {.strides = {50, 50}}, {}}, {1, 26, 150, 150, 1}, {1, 1, 4, 1, 2});
}

TEST(Pool3D, RandomWindowsOnEveryTail) {
  for (int round = 0; round < 70; ++round) {
    const auto window = [] {
      return schema::Window{{Between(1, 3), Between(1, 3)}, {1, 1}, {}, Coin()};
    };
    const Dims taps = RandomTaps();
    const schema::Pool3D pool = {Coin(), {taps[2], taps[0], taps[1]}, window(), window(), {}};
    Array x = Uniform(RandomVolume(pool, taps, round / 2 + 1), -2, 1);
    x[Between(0, x.size() - 1)] = OneOf({kNan, -kInf, 0.0});
    Array raw = reference::Pool3D(pool, x);
    for (Number& each : raw.values)
      each.error += pool.average ? 2 * kRoundoff * each.magnitude : 0;  // Two divisions.
    CheckWithTail(pool, {x}, raw);
  }
}

TEST(Volumes, RejectShapesThatDoNotFit) {
  const Array volume({1, 4, 4, 4, 3}), filter({2, 2, 2, 3, 5});
  CheckRejects(schema::Conv3D(), {Array({4, 4, 4, 3}), filter}, {"[4,4,4,3]"});
  CheckRejects(schema::Conv3D(), {volume, Array({2, 2, 3, 5})}, {"[2,2,3,5]"});
  CheckRejects(schema::Conv3D(), {volume, Array({2, 2, 2, 2, 5})}, {"groups"});
  CheckRejects(schema::Conv3D(), {volume, Array({2, 2, 7, 3, 5})}, {"negative"});
  CheckRejects(schema::Pool3D(), {Array({4, 4, 4, 3})}, {"[4,4,4,3]"});
  const Array sizes = Array({5}, {1, 4, 4, 4, 3}).As(DType::kInt32);
  CheckRejects(schema::ConvTranspose3D(), {sizes, filter, Array({1, 3, 3, 2, 5})}, {"[1,3,3,2,5]"});
}

TEST(ManyCores, ShareAVolume) {
  const schema::Conv3D conv = {kSame, kSame, {}, {}};
  const Array x = Uniform({1, 4, 20, 20, 16}), w = Weight(Uniform({3, 3, 3, 16, 32}));
  CheckOnManyCores(conv, {x, w}, {reference::Conv3D(conv, x, w)}, 16);
}

}  // namespace
}  // namespace zentf::test
