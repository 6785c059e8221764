// Softmax, reductions and normalisation.
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using ReduceKind = schema::Reduce::Kind;

void CheckSoftmax(const Array& logits) {
  Check(schema::Softmax(), {logits}, {reference::Softmax(logits)});
}

TEST(Softmax, EveryLength) {
  for (int64_t length = 1; length <= 135; ++length) {
    CheckSoftmax(Uniform({Between(1, 9), length}, -9, 9));
  }
}

// Many such rows are run side by side, one in each lane.
TEST(Softmax, ManyShortRows) {
  for (int64_t length = 1; length <= 33; ++length) {
    Array logits = Uniform({Between(32, 50), length}, -9, 9);
    for (const double odd : {kNan, kInf, -kInf, -1e9}) logits[Between(0, 16 * length)] = odd;
    CheckSoftmax(logits);
  }
}

TEST(Softmax, LargeAndEmpty) {
  for (const Dims& shape : {Dims{50257}, Dims{3, 70, 300}, Dims{0, 4}, Dims{4, 0}}) {
    CheckSoftmax(Uniform(shape, -20, 20));
  }
}

TEST(Softmax, ExtremeScores) {
  CheckSoftmax(Array({6, 2}, {-1000, -1001, 0, -kInf, -kInf, -kInf, 1000, 999, kInf, 0, kNan, 0}));
  CheckSoftmax(Array({2, 2}, {0x1p127, -0x1p127, -0x1p127, -0x1p127}));
  Check(schema::Softmax(), {Array({4}, -1e9)}, {Array({4}, 0.25)});
  for (int64_t at = 0; at < 37; ++at) {
    Array logits = Uniform({3, 37}, -300, -200);
    logits[37 + at] = kNan;
    CheckSoftmax(logits);
  }
}

TEST(Softmax, ASafeOneGivesZerosOnlyForARowOfMinusInfinity) {
  for (int64_t length = 1; length <= 70; ++length) {
    Array logits = Uniform({Between(5, 20), length}, -9, 9);
    for (int64_t i = 0; i < 4 * length; ++i) logits[i] = -kInf;
    logits[length + Between(0, length - 1)] = kNan;
    logits[2 * length + Between(0, length - 1)] = std::numeric_limits<float>::lowest();
    logits[3 * length + Between(0, length - 1)] = kInf;
    Check(schema::Softmax{true}, {logits}, {reference::Softmax(logits, true)});
  }
  for (const double odd : {-kInf, kNan, kInf, -1e30}) {  // A long row is cut into chunks.
    Array logits({50257}, -kInf);
    logits[Between(0, 50256)] = odd;
    Check(schema::Softmax{true}, {logits}, {reference::Softmax(logits, true)});
  }
}

TEST(Softmax, RejectsAScalar) { CheckRejects(schema::Softmax(), {Array({})}, {"[]"}); }

void CheckReductions(const Array& input, int32_t first_axis, int32_t axes) {
  for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kMean, ReduceKind::kMax}) {
    const schema::Reduce reduce = {kind, first_axis, axes, Coin()};
    Check(reduce, {input}, {reference::Reduce(reduce, input)});
  }
}

TEST(Reduce, EveryLengthAndWidth) {
  for (int64_t size = 1; size <= 135; size += size < 70 ? 1 : 3) {
    CheckReductions(Integers({2, size}, -9, -1), -1, 1);
    CheckReductions(Integers({2, Between(1, 9), size}, -9, -1), 1, 1);
  }
}

TEST(Reduce, EveryRunOfAxes) {
  for (const Dims& shape : {Dims{2, 3, 4, 5}, Dims{2, 0, 4, 5}, Dims{3, 1, 1, 0}}) {
    for (int32_t first = 0; first < 4; ++first) {
      for (int32_t axes = 1; first + axes <= 4; ++axes) {
        CheckReductions(Uniform(shape), Coin() ? first : first - 4, axes);
      }
    }
  }
}

TEST(Reduce, AcrossThreads) {
  CheckReductions(Integers({1, 7, 7, 2050}), 1, 2);
  CheckReductions(Integers({3, 56, 56, 17}), 1, 2);
  CheckReductions(Integers({400, 300}), 1, 1);
  CheckReductions(Integers({400, 300}), 0, 2);
}

TEST(Reduce, KeepsNanAndInfinity) {
  for (int64_t at = 0; at < 70; at += 3) {
    Array input = Uniform({3, 70});
    input[at] = kNan;
    input[140 + at] = Coin() ? kInf : -kInf;
    CheckReductions(input, at % 2, 1);
  }
}

TEST(Reduce, RejectsAMissingAxis) {
  CheckRejects(schema::Reduce{ReduceKind::kSum, 1, 2, false}, {Array({2, 3})}, {"[2,3]"});
  CheckRejects(schema::Reduce{ReduceKind::kSum, -3, 1, false}, {Array({2, 3})}, {"[2,3]"});
}

void CheckNorm(bool centred, int32_t axes, const Array& x, const Array* residual = nullptr,
               Tail (*make_tail)(const Dims&) = UsualTail) {
  schema::Norm norm = {centred, residual != nullptr, -axes, axes, 1e-3F, {}};
  const Tail sum = residual != nullptr ? Tail().Then(Opcode::kAdd, *residual) : Tail();
  const Array raw = reference::Norm(norm, sum.After(x));
  const Tail tail = make_tail(raw.shape);
  norm.epilogue = tail.formula;
  Check(norm, tail.Following(sum.Following({x})), {tail.After(raw)});
}

TEST(Norm, EveryLength) {
  for (int64_t length = 1; length <= 135; ++length) {
    const Array residual = Uniform({3, length});
    CheckNorm(Coin(), 1, Uniform({3, length}), Coin() ? &residual : nullptr);
  }
}

TEST(Norm, SeveralAxesBroadcastResidualsAndRandomEpilogues) {
  for (int round = 0; round < 60; ++round) {
    const Dims shape = {Between(1, 3), Between(1, 5), Between(1, 20)};
    const Array residual = Uniform(OneOf({shape, Dims{shape[2]}, Dims{2, 1, 1, 1}}));
    CheckNorm(Coin(), Between(1, 3), Uniform(shape), Coin() ? &residual : nullptr, RandomTail);
  }
}

// The mean of the squares less the square of the mean would have no correct digit here.
TEST(Norm, LargeMean) {
  for (const int64_t length : {7, 768, 4099}) CheckNorm(true, 1, Uniform({4, length}, 9999, 10001));
}

TEST(Norm, LargeEmptyAndNan) {
  const Array residual = Uniform({2, 64, 384});
  CheckNorm(true, 1, Uniform({2, 64, 384}), &residual);
  CheckNorm(true, 1, Array({0, 4}));
  CheckNorm(true, 1, Array({4, 0}));
  Array x = Uniform({3, 37});
  x[70] = kNan;
  for (const bool centred : {false, true}) CheckNorm(centred, 1, x);
}

TEST(Norm, RejectsAnotherRank) {
  CheckRejects(schema::Norm{true, false, 1, 1, 0, {}}, {Array({2, 3, 4})}, {"[2,3,4]"});
  CheckRejects(schema::Norm{true, true, -1, 1, 0, {}}, {Array({2, 3}), Array({2, 4})},
               {"[2,3]", "[2,4]"});
}

}  // namespace
}  // namespace zentf::test
