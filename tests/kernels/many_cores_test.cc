// The ways of splitting a layer that only many threads reach, on real threads.
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

void CheckProduct(int64_t rows, int64_t depth, int64_t columns, bool transposed, int threads) {
  const Array a = Integers({rows, depth});
  Array b = Integers({depth, columns});
  b[0] = 257;  // Or it would be packed as bfloat16, and be worth fewer threads.
  const Array product = reference::MatMul(a, b);
  const Tail tail = UsualTail(product.shape);
  CheckOnManyCores(schema::MatMul{.transpose_b = transposed, .epilogue = tail.formula},
                   tail.Following({a, Weight(transposed ? SwapLastAxes(b) : b)}),
                   {tail.After(product)}, threads);
}

TEST(ManyCores, FewOutputsShareTheirDepth) {
  CheckProduct(1, 6401, 70, false, 32);
  CheckProduct(3, 30000, 5, true, 8);
  CheckProduct(9, 9001, 37, false, 16);
  CheckProduct(2, 400'001, 1, false, 8);
}

void CheckConv(const schema::Conv& conv, const Dims& image, const Dims& filter, int threads) {
  const Array x = Uniform(image), w = Weight(Uniform(filter));
  CheckOnManyCores(conv, {x, w}, {reference::Conv(conv, x, w)}, threads);
}

TEST(ManyCores, FewPixelsShareTheirPositionsOrTheirDepth) {
  const schema::Window padded = {.pads = {1, 1, 1, 1}};
  CheckConv({.window = padded, .epilogue = {}}, {1, 14, 13, 70}, {3, 3, 70, 75}, 16);
  CheckConv({.window = padded, .epilogue = {}}, {1, 3, 2, 300}, {5, 4, 300, 40}, 16);
}

TEST(ManyCores, FewDepthwiseRowsAreCutAcross) {
  schema::Conv conv = {schema::Conv::Kind::kDepthwise, {.pads = {0, 0, 3, 3}}, {}, {}};
  conv.row_means = true;
  const Array x = Uniform({1, 2, 250, 700}), w = Weight(Uniform({1, 7, 700, 1}));
  const Array y = reference::Conv(conv, x, w);
  const Array means = reference::Reduce({schema::Reduce::Kind::kMean, -2, 1, true}, y);
  CheckOnManyCores(conv, {x, w}, {y, means}, 16);
}

TEST(ManyCores, FewLongRowsOfANormAreCut) {
  for (const bool centred : {true, false}) {
    const Dims shape = centred ? Dims{2, 1999, 37} : Dims{2, 2, 35'001};
    const Array x = Uniform(shape, 9999, 10001), residual = Uniform(shape);
    const Tail sum = centred ? Tail() : Tail().Then(Opcode::kAdd, residual);
    const Tail tail = UsualTail(shape);
    const schema::Norm norm = {centred, !centred, -2, 2, 1e-3F, tail.formula};
    CheckOnManyCores(norm, tail.Following(sum.Following({x})),
                     {tail.After(reference::Norm(norm, sum.After(x)))}, 8);
  }
}

TEST(ManyCores, FewLongRowsOfASoftmaxAreCut) {
  constexpr int64_t kLength = 70'001;
  Array logits = Uniform({5, kLength}, -20, 20);
  for (int64_t i = 0; i < kLength; ++i) {
    if (i < kLength / 2) logits[kLength + i] = -kInf;
    logits[2 * kLength + i] = -kInf;
  }
  logits[3 * kLength + 9] = kNan;
  logits[5 * kLength - 1] = kInf;
  CheckOnManyCores(schema::Softmax(), {logits}, {reference::Softmax(logits)}, 16);
}

}  // namespace
}  // namespace zentf::test
