#include <algorithm>
#include <numeric>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using Axes = std::vector<int32_t>;

// Operands as [heads..., rows, columns]. The first `past` keys and values come apart.
struct Problem {
  Array q, k, v;
  int64_t past = -1;
  int32_t kv_repeats = 1;
  Tail scores = Tail().Then(Opcode::kMul, 0.5F);
  Tail weights = {};
  bool safe = false;
};

Axes RandomAxes(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  const int64_t kind = Between(0, 3);
  if (kind == 1 && rank > 2) std::swap(axes[rank - 2], axes[rank - 3]);
  for (int64_t i = 0; kind == 0 && i < rank; ++i) std::swap(axes[i], axes[Between(i, rank - 1)]);
  return axes;
}

// The array that `axes` transposes to `seen`.
Array Stored(const Array& seen, const Axes& axes) {
  Axes inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return Transpose(seen, inverse);
}

Array Rows(const Array& array, Range rows) {
  Dims shape = array.shape;
  const int64_t all = std::exchange(shape.end()[-2], rows.size());
  Array part(shape);
  const int64_t run = rows.size() * shape.back();
  for (int64_t i = 0; i < part.size(); ++i) {
    part[i] = array[(i / run * all + rows.begin) * shape.back() + i % run];
  }
  return part;
}

void CheckAttention(const Problem& p, int least_threads = 0) {
  const int64_t rank = p.q.rank();
  schema::Attention attention = {RandomAxes(rank), RandomAxes(rank), RandomAxes(rank),
                                 RandomAxes(rank), p.past >= 0,      p.kv_repeats,
                                 p.scores.formula, p.weights.formula};
  attention.safe = p.safe;
  const auto repeated = [&](const Array& array) {
    return p.kv_repeats == 1 ? array : Repeat(array, p.kv_repeats, rank - 3);
  };
  const Array scores = p.scores.After(reference::MatMul(p.q, SwapLastAxes(repeated(p.k))));
  const Array output =
      reference::MatMul(p.weights.After(reference::Softmax(scores, p.safe)), repeated(p.v));

  std::vector<Array> inputs = {Stored(p.q, attention.q_axes)};
  const auto add = [&](Range rows) {
    inputs.push_back(Stored(Rows(p.k, rows), attention.k_axes).As(p.k.dtype));
    inputs.push_back(Stored(Rows(p.v, rows), attention.v_axes).As(p.v.dtype));
  };
  add({std::max<int64_t>(0, p.past), p.k.shape.end()[-2]});
  if (attention.past) add({0, p.past});
  inputs = p.weights.Following(p.scores.Following(inputs));
  const Array expected = Transpose(output, attention.output_axes);
  if (least_threads > 0) return CheckOnManyCores(attention, inputs, {expected}, least_threads);
  Check(attention, inputs, {expected});
}

Problem Heads(int64_t heads, int64_t queries, int64_t keys, int64_t depth, int64_t width) {
  return {Uniform({heads, queries, depth}), Uniform({heads, keys, depth}),
          Uniform({heads, keys, width})};
}

// Hides some keys, but never the first.
Array Mask(const Dims& shape, double shown, double hidden) {
  Array mask(shape);
  for (int64_t i = 0; i < mask.size(); ++i) {
    mask[i] = i % shape.back() == 0 || Coin() ? shown : hidden;
  }
  return mask;
}

TEST(Attention, EveryTailOfEachSide) {
  for (int64_t side = 1; side <= 66; ++side) {
    const int64_t queries = side % 2 == 0 ? Between(1, 4) : Between(5, 14);
    CheckAttention(Heads(2, side, 9, 5, 7));
    CheckAttention(Heads(2, queries, side, 5, 7));
    CheckAttention(Heads(1, queries, 6, side, 67 - side));
  }
}

TEST(Attention, FewHeadsShareTheirKeysAmongThreads) {
  for (const int64_t queries : {1, 1, 1, 3, 7, 13}) {
    const int64_t keys = Between(4100, 4300);
    Problem p = Heads(2, queries, keys, 24, 19);
    p.past = Coin() ? -1 : Between(0, keys);
    p.scores.Then(Opcode::kAdd, Mask({queries, keys}, 0, -kInf));
    p.weights.Then(Opcode::kMul, Uniform({2, 1, keys}));
    CheckAttention(p, 16);
  }
}

TEST(Attention, RandomLayoutsMasksCachesAndGroups) {
  for (int round = 0; round < 200; ++round) {
    const int64_t batch = Between(1, 3), groups = Between(1, 3), repeats = OneOf({1, 1, 2, 3});
    const int64_t queries = OneOf({1, 1, 3, 7, 26}), keys = Between(1, 35), depth = Between(1, 18);
    const auto or_one = [](int64_t dim) { return Between(0, 3) == 0 ? 1 : dim; };
    const int64_t key_heads = repeats == 1 ? or_one(groups) : groups;
    Problem p = {Uniform({or_one(batch), or_one(groups * repeats), or_one(queries), depth}),
                 Uniform({or_one(batch), key_heads, keys, depth}),
                 Uniform({or_one(batch), groups, keys, Between(1, 18)}),
                 Coin() ? -1 : Between(0, keys), static_cast<int32_t>(repeats)};
    const Dims mask = {or_one(batch), Coin() ? 1 : groups * repeats, or_one(queries), keys};
    const int64_t kind = Between(0, 3);
    if (kind == 1) p.scores.Then(Opcode::kAdd, Mask(mask, 0, OneOf({-1e9, -kInf})));
    if (kind == 2) {
      const Operand shown = p.scores.Read(Mask(mask, 1, 0).As(DType::kBool));
      p.scores.formula.push_back(
          {Opcode::kSelect, {shown, p.scores.Last(), Operand::Constant(-3e38F)}});
    }
    if (Between(0, 3) == 0) p.weights.Then(Opcode::kMul, Mask(mask, 1, 0));
    CheckAttention(p);
  }
}

TEST(Attention, ASafeOneGivesZerosForAQueryWithoutKeys) {
  for (const int64_t keys : {3, 40, 4200}) {
    for (const int64_t queries : {2, 9}) {
      Problem p = Heads(2, queries, keys, 8, 5);
      Array mask = Mask({queries, keys}, 0, -kInf);
      for (int64_t i = 0; i < keys; ++i) mask[keys + i] = -kInf;
      p.scores.Then(Opcode::kAdd, mask);
      p.safe = true;
      CheckAttention(p);
    }
  }
}

// Memory that nothing has written is NaN, so this fails if a key is read that was not widened.
TEST(Attention, CachesOfSixteenBitsWithOnlySomeKeysInUse) {
  for (int64_t width = 1; width <= 40; ++width) {
    const int64_t keys = Between(32, 200), first = Between(0, 9), end = Between(10, keys);
    Problem p = Heads(2, OneOf({1, 3, 40}), keys, 41 - width, width);
    p.k = p.k.As(OneOf({DType::kBFloat16, DType::kHalf}));
    p.v = p.v.As(OneOf({DType::kBFloat16, DType::kHalf, DType::kFloat}));
    Array mask({keys}, -kInf);
    for (int64_t i = first; i < end; ++i) mask[i] = 0;
    p.scores.Then(Opcode::kAdd, mask);
    CheckAttention(p);
  }
}

TEST(Attention, LongSequencesAcrossThreads) {
  CheckAttention(Heads(3, 100, 130, 32, 32));
  CheckAttention(Heads(1, 110, 256, 16, 20));
  CheckAttention(Heads(1, 50, 1100, 8, 8));
  Problem decoding = Heads(12, 1, 300, 64, 64);
  decoding.past = 299;
  CheckAttention(decoding);
}

// Each query sees a window of the keys, which moves with it. With a past, it sees the present too.
TEST(Attention, KeysOutsideEveryWindowAreLeftOut) {
  for (int round = 0; round < 40; ++round) {
    const int64_t queries = OneOf({1, 1, 3, 30, 100}), keys = Between(100, 300);
    Problem p = {Uniform({2, 12, queries, 9}), Uniform({2, 1, keys, 9}), Uniform({2, 1, keys, 20})};
    p.past = Coin() ? -1 : keys - Between(1, 5);
    Array shown({2, 1, queries, keys});
    for (int64_t example = 0; example < 2; ++example) {
      const int64_t first = Between(0, keys - queries), window = Between(1, 90);
      for (int64_t i = 0; i < queries * keys; ++i) {
        const int64_t back = first + i / keys - i % keys;
        shown[example * queries * keys + i] =
            (back >= 0 && back < window) || (p.past >= 0 && i % keys == keys - 1);
      }
    }
    if (Coin()) {
      p.scores.Then(Opcode::kAdd,
                    Tail().Then(Opcode::kSub, 1).Then(Opcode::kMul, 1e4F).After(shown));
    } else {
      const Operand mask = p.scores.Read(shown.As(DType::kBool));
      p.scores.formula.push_back(
          {Opcode::kSelect, {mask, p.scores.Last(), Operand::Constant(-1e9)}});
      p.weights.Then(Opcode::kMul, shown);
    }
    CheckAttention(p);
  }
}

// The keys and values past the last live one lie in a page that faults.
TEST(Attention, DoesNotReadAMeasuredCacheBeyondItsMask) {
  constexpr int64_t kLive = 21, kKeys = 40;
  const Array q = Uniform({1, 16}), k = Uniform({kLive, 16}), v = Uniform({kLive, 16});
  const Array mask = Concatenate({Array({kLive}), Array({kKeys - kLive}, -1e4)}, 0);
  const Axes plain = {0, 1};
  const schema::Attention attention = {
      plain, plain, plain, plain, false, 1, Tail().Then(Opcode::kAdd, mask).formula, {}};
  ForEachBackEnd([&] {
    steps::Tensor inputs[] = {Place(q), Place(k), Place(v), Place(mask)}, output;
    for (steps::Tensor* cache : {&inputs[1], &inputs[2]}) {
      cache->shape[0] = kKeys;
      cache->NoteMagnitude(1);
    }
    executor::MakeOperator(attention)(Context(), inputs, {&output, 1});
    EXPECT_TRUE(Matches(
        output, reference::MatMul(reference::Softmax(reference::MatMul(q, SwapLastAxes(k))), v)));
  });
}

TEST(Attention, PlainMatrices) {
  CheckAttention({Uniform({9, 4}), Uniform({11, 4}), Uniform({11, 6})});
}

TEST(Attention, EmptyAxes) {
  for (const int64_t queries : {2, 9}) {
    CheckAttention(Heads(0, queries, 3, 4, 5));
    CheckAttention(Heads(2, 0, 3, 4, 5));
    CheckAttention(Heads(2, queries, 0, 4, 5));
    CheckAttention(Heads(2, queries, 3, 0, 5));
    CheckAttention(Heads(2, queries, 3, 4, 0));
  }
}

// As in float32 TensorFlow: -1e9 swallows the scores, and -Inf gives NaN in that row alone.
TEST(Attention, FullyMaskedRows) {
  const Axes plain = {0, 1};
  for (const int64_t queries : {2, 9}) {
    for (const double hidden : {-1e9, -kInf}) {
      Array mask({queries, 1});
      mask[1] = hidden;
      const Tail tail = Tail().Then(Opcode::kAdd, mask);
      Array expected({queries, 1}, Number(1, 1e-6));  // The first key takes all the weight.
      expected[1] = hidden == -kInf ? kNan : 2.5;
      Check(schema::Attention{plain, plain, plain, plain, false, 1, tail.formula, {}},
            tail.Following({Array({queries, 1}, 1), Array({4, 1}, {20, 0, 0, 0}),
                            Array({4, 1}, {1, 2, 3, 4})}),
            {expected});
    }
  }
}

TEST(Attention, RejectsShapesThatDoNotFit) {
  const Axes plain = {0, 1, 2};
  schema::Attention attention = {plain, plain, plain, plain, false, 1, {}, {}};
  const Array q({2, 3, 4}), k({2, 5, 4}), v({2, 5, 6});
  CheckRejects(attention, {q, Array({2, 5, 7}), v}, {"[2,3,4]", "[2,5,7]"});
  CheckRejects(attention, {q, k, Array({2, 4, 6})}, {"[2,5,4]", "[2,4,6]"});
  CheckRejects(attention, {Array({3, 4}), k, v}, {"[3,4]"});
  CheckRejects(attention, {Array({3, 3, 4}), k, v}, {"[3]", "[2]"});
  attention.scores = Tail().Then(Opcode::kAdd, q).formula;
  CheckRejects(attention, {q, k, v, Array({3, 4})}, {"[2,3,5]", "[3,4]"});
  attention = {plain, plain, plain, plain, true, 1, {}, {}};
  CheckRejects(attention, {q, k, v, Array({1, 5, 4}), v}, {"[1,5,4]", "[2,5,4]"});
}

}  // namespace
}  // namespace zentf::test
