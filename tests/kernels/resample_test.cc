// Pooling and resizing.
#include "tests/kernels/harness.h"
#include "tests/kernels/windows.h"

namespace zentf::test {
namespace {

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

TEST(Pool, PadsThatTakeNoPart) {
  for (int round = 0; round < 120; ++round) {
    const int64_t height = Between(1, 4), width = round % 6 == 0 ? Between(17, 40) : Between(1, 4);
    const schema::Window window = {.strides = {Between(1, 3), Between(1, 3)},
                                   .pads = {Between(0, height - 1), Between(0, height - 1),
                                            Between(0, width - 1), Between(0, width - 1)}};
    const Dims image = {2, height + Between(0, 6), width + Between(0, 9), round % 70 + 1};
    CheckPool({Coin(), {height, width}, window, {}, 1, true}, Uniform(image, -2, -1));
  }
}

TEST(Pool, WideWindows) {
  for (int round = 0; round < 80; ++round) {
    schema::Pool pool = {Coin(), {Between(1, 3), Between(17, 90)}, RandomWindow(), {}};
    if (round % 8 == 0) pool.size[0] = Between(17, 20);
    if (Coin()) std::swap(pool.size[0], pool.size[1]);
    pool.window.dilations = {1, 1};
    if (Coin()) pool.window.strides = {1, 1};
    if (round % 5 == 0) pool.window.strides[round % 2] = Between(10, 50);
    Dims shape =
        RandomImage(pool.window, {pool.size[0], pool.size[1]}, round % 8 == 0 ? 3 : round + 1);
    shape[pool.size[0] > pool.size[1] ? 1 : 2] += Between(0, 70);
    Array image = Uniform(shape, -2, 1);
    if (image.size() > 0) image[Between(0, image.size() - 1)] = OneOf({kNan, kInf, 0x1p100, 0.0});
    CheckPool(pool, image);
  }
}

TEST(Pool, LongRowsAndLongWindows) {
  for (const bool average : {false, true}) {
    CheckPool({average, {1, 3}, kSame, {}}, Uniform({1, 1, 3000, 17}));
    CheckPool({average, {2, 5}, Strided(3), {}}, Uniform({1, 2, 3001, 17}));
    CheckPool({average, {5, 1}, kSame, {}}, Uniform({2, 700, 1, 3}));
    CheckPool({average, {260, 1}, kSame, {}}, Uniform({1, 2500, 1, 2}));
    CheckPool({average, {1, 400}, kSame, {}}, Uniform({1, 2, 30, 5}));
    CheckPool({average, {1, 300}, {}, {}}, Uniform({1, 1, 302, 270}));
    CheckPool({average, {1, 64}, {.strides = {1, 8}, .same = true}, {}}, Uniform({1, 1, 150, 65}));
    CheckPool({average, {1, 70}, kSame, {}}, Uniform({1, 1, 100, 67}));
    CheckPool({average, {1, 20}, Strided(20), {}}, Uniform({1, 1, 45, 2100}));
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

TEST(Pool, PartsOfAConcatenation) {
  for (int round = 0; round < 60; ++round) {
    schema::Pool pool = {Coin(), {Between(1, 4), Between(1, 4)}, RandomWindow(), {}};
    pool.window.dilations = {1, 1};
    pool.parts = static_cast<int32_t>(Between(2, 4));
    Dims shape = RandomImage(pool.window, {pool.size[0], pool.size[1]}, 0);
    std::vector<Array> parts;
    while (std::ssize(parts) < pool.parts) {
      shape[3] = OneOf({0, 1, 7, 16, 70});
      parts.push_back(Uniform(shape));
    }
    const Array raw = reference::Pool(pool, Concatenate(parts, 3));
    const Tail tail = UsualTail(raw.shape);
    pool.epilogue = tail.formula;
    std::vector<Array> inputs = tail.Following({parts[0]});
    inputs.insert(inputs.end(), parts.begin() + 1, parts.end());
    Check(pool, inputs, {tail.After(raw)});
  }
  CheckRejects(schema::Pool{.window = {}, .epilogue = {}, .parts = 2},
               {Array({1, 4, 4, 3}), Array({1, 4, 5, 2})}, {"[1,4,4,3]", "[1,4,5,2]"});
}

Array SizeOf(double height, double width) { return Array({2}, {height, width}).As(DType::kInt32); }

void CheckResize(schema::Resize resize, const Array& image, int64_t height, int64_t width,
                 Tail (*make_tail)(const Dims&) = UsualTail) {
  const Array raw = reference::Resize(resize, image, height, width);
  const Tail tail = make_tail(raw.shape);
  resize.epilogue = tail.formula;
  Check(resize, tail.Following({image, SizeOf(height, width)}), {tail.After(raw)});
}

TEST(Resize, RandomSizesOnEveryTail) {
  for (int round = 0; round < 140; ++round) {
    const int64_t grid = Between(0, 2);
    CheckResize({Coin(), grid == 1, grid == 2, {}},
                Uniform({Between(1, 2), Between(1, 7), Between(1, 7), round % 70 + 1}),
                Between(1, 12), Between(1, 12), round % 8 == 0 ? RandomTail : UsualTail);
  }
}

TEST(Resize, LargeAndEmpty) {
  for (const bool nearest : {false, true}) {
    CheckResize({nearest, false, true, {}}, Uniform({2, 15, 14, 21}), 60, 56);
    CheckResize({nearest, false, true, {}}, Uniform({1, 130, 120, 3}), 97, 111);
    CheckResize({nearest, false, true, {}}, Array({0, 4, 4, 3}), 8, 8);
  }
}

TEST(Resize, RejectsWhatTensorFlowDoes) {
  CheckRejects(schema::Resize(), {Array({4, 4, 3}), SizeOf(2, 2)}, {"[4,4,3]"});
  CheckRejects(schema::Resize(), {Array({1, 0, 4, 3}), SizeOf(2, 2)}, {"[1,0,4,3]"});
  CheckRejects(schema::Resize(), {Array({1, 4, 4, 3}), SizeOf(2, 0)}, {"[2,0]"});
  CheckRejects(schema::Resize(), {Array({1, 4, 4, 3}), Array({3}, 2).As(DType::kInt32)},
               {"[2,2,2]"});
}

}  // namespace
}  // namespace zentf::test
