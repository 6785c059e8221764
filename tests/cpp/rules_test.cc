// Rules on functions that are written by hand, read as text; and the verifier that watches them.
#include "engine/rules/rules.h"

#include <gtest/gtest.h>

#include <string>

#include "engine/ir/emit.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/schema/print.h"

namespace zentf::test {
namespace {

using namespace ir;
using enum Opcode;

class Rules : public testing::Test {
 protected:
  Value Input(const Shape& shape, Origin origin = Origin::kData) {
    return inputs_.emplace_back(builder_.AddInput({DType::kFloat, shape}, origin));
  }
  Value Weight(const Shape& shape) { return Input(shape, Origin::kWeights); }
  Value Product(Value a, Value b) { return builder_.Add(schema::MatMul(), {a, b}); }

  std::string Rewritten(const Values& results) {
    builder_.SetResults(results);
    rules::ApplyRules(builder_);
    Verify(builder_);
    return "\n" + ToText(Emit(builder_, inputs_, builder_.results()));
  }

  Builder builder_;
  Values inputs_;
};

TEST_F(Rules, AnEpilogueKeepsTheOrderOfItsArithmetic) {
  const Value x = Input({Dim::Unknown(), 8});
  const Value product = Product(x, Weight({8, 4}));
  const Value centred = builder_.Apply(kSub, {product, builder_.Scalar(3)});
  EXPECT_EQ(Rewritten({builder_.Apply(kMul, {centred, Weight({4})})}), R"(
%3 = Weights{recipe=(
  return %0
)}(%1)
%4 = MatMul{epilogue=[Sub(x0, 3); Mul(r0, x1)]}(%0, %3, %2)
return %4
)");
}

TEST_F(Rules, AProductWithTwoReadersTakesNoEpilogue) {
  const Value x = Input({4, 4});
  const Value product = Product(x, x);
  EXPECT_EQ(Rewritten({product, builder_.Apply(kRelu, {product})}), R"(
%1 = MatMul(%0, %0)
%2 = Elementwise{formula=[Relu(x0)]}(%1)
return %1, %2
)");
}

TEST_F(Rules, HardSwishIsOneInstructionInEitherOrder) {
  const Value x = Input({4});
  const auto gate = [&](Value of, float shift) {
    return builder_.Apply(kRelu6, {builder_.Apply(kAdd, {of, builder_.Scalar(shift)})});
  };
  const auto times = [&](Value a, Value b) { return builder_.Apply(kMul, {a, b}); };
  const Value half = builder_.Scalar(0.5F);
  const Value scaled_last = times(times(x, gate(x, 3)), half);
  const Value scaled_first = times(times(half, gate(x, 3)), x);
  EXPECT_EQ(Rewritten({scaled_last, scaled_first, times(x, gate(x, 2))}), R"(
%1 = Elementwise{formula=[HardSwish(x0, 0.5, 1)]}(%0)
%2 = Elementwise{formula=[HardSwish(x0, 1, 0.5)]}(%0)
%3 = Elementwise{formula=[Add(x0, 2); Relu6(r0); Mul(x0, r1)]}(%0)
return %2, %1, %3
)");
}

TEST_F(Rules, AttentionIsScaledBeforeItsProduct) {
  const Value x = Input({5, 2, 8});
  const Value heads = builder_.Transpose(x, {1, 0, 2});
  const Value queries = builder_.Apply(kMul, {heads, builder_.Scalar(0.25F)});
  const Value scores =
      builder_.Add(schema::MatMul{.transpose_b = true, .epilogue = {}}, {queries, heads});
  EXPECT_EQ(Rewritten({Product(builder_.Add(schema::Softmax(), {scores}), heads)}), R"(
%1 = Elementwise{formula=[Mul(x0, 0.25)]}(%0)
%2 = Attention{q_axes=[1,0,2] k_axes=[1,0,2] v_axes=[1,0,2] output_axes=[0,1,2]}(%1, %0, %0)
return %2
)");
}

TEST_F(Rules, TransposesAndViewsLeaveAProduct) {
  const Value rows = builder_.Reshape(Input({2, 3, 8}), {6, 8});
  const Value product = Product(rows, builder_.Transpose(Input({4, 8}), {1, 0}));
  EXPECT_EQ(Rewritten({builder_.Reshape(product, {2, 3, 4})}), R"(
%2 = MatMul{transpose_b}(%0, %1)
return %2
)");
}

TEST_F(Rules, ProductsOfOneInputAreGroupedOrGated) {
  const Value x = Input({3, 8}), y = Input({3, 8}), w = Weight({8, 4}), v = Weight({8, 4});
  const Value gate = builder_.Apply(kSwish, {Product(y, w)});
  EXPECT_EQ(Rewritten({Product(x, w), Product(x, v), builder_.Apply(kMul, {Product(y, v), gate})}),
            R"(
%4 = Weights{recipe=(
  return %0
)}(%3)
%5 = Weights{recipe=(
  return %0
)}(%2)
%6 = GatedMatMul{gated={epilogue=[Swish(x0); Mul(x1, r0)]}}(%1, %4, %5)
%7, %8 = MatMulGroup{members=[{},{}]}(%0, %5, %4)
return %7, %8, %6
)");
}

TEST_F(Rules, OnlyASortedTopJoinsItsProduct) {
  const Value w = Weight({8, 50}), k = builder_.Integer(5, DType::kInt32);
  Values results;
  for (const bool sorted : {true, false})
    results.push_back(builder_.Add(schema::TopK{.sorted = sorted}, {Product(Input({3, 8}), w), k}));
  EXPECT_EQ(Rewritten(results), R"(
%3 = Constant{Int32[] [5]}()
%4 = Weights{recipe=(
  return %0
)}(%0)
%5 = MatMul(%2, %4)
%6, %7 = TopK{sorted Int32}(%5, %3)
%8, %9 = MatMulTop{Int32}(%1, %4, %3)
return %8, %6
)");
}

TEST_F(Rules, ANormTakesItsResidualAndScaleButNotASumForAMean) {
  const auto normalised = [&](Value x, schema::Reduce::Kind kind) {
    const Value moment =
        builder_.Add(schema::Reduce{kind, -1, 1, true}, {builder_.Apply(kSquare, {x})});
    const Value variance = builder_.Apply(kAdd, {moment, builder_.Scalar(0.25F)});
    return builder_.Apply(kMul, {x, builder_.Apply(kRsqrt, {variance})});
  };
  const Value x = Input({3, 8}), sum = builder_.Apply(kAdd, {x, Input({3, 8})});
  const Value norm = normalised(sum, schema::Reduce::Kind::kMean);
  EXPECT_EQ(Rewritten({builder_.Apply(kMul, {norm, Weight({8})}),
                       normalised(x, schema::Reduce::Kind::kSum)}),
            R"(
%3 = Elementwise{formula=[Square(x0)]}(%0)
%4 = Reduce{Sum first_axis=-1 keep_dims}(%3)
%5 = Elementwise{formula=[Add(x0, 0.25); Rsqrt(r0)]}(%4)
%6 = Elementwise{formula=[Mul(x0, x1)]}(%0, %5)
%7 = Norm{centred residual epsilon=0.25 epilogue=[Mul(x0, x1)]}(%0, %1, %2)
return %7, %6
)");
}

TEST_F(Rules, AWindowTakesThePaddingOfPixelsButNotOfChannels) {
  const Value image = Input({1, 6, 6, 4});
  const auto pooled = [&](const std::vector<Dim>& amounts) {
    const Value pads = builder_.Reshape(builder_.Integers(amounts), {4, 2});
    return builder_.Add(schema::Pool{false, {2, 2}, {}, {}},
                        {builder_.Apply(LayoutKind::kPad, {image, pads})});
  };
  EXPECT_EQ(Rewritten({pooled({0, 0, 1, 2, 3, 4, 0, 0}), pooled({0, 0, 1, 2, 3, 4, 0, 1})}),
            R"(
%1 = Constant{Int64[2] [4,2]}()
%2 = Constant{Int64[8] [0,0,1,2,3,4,0,1]}()
%3 = Layout{Reshape}(%2, %1)
%4 = Layout{Pad}(%0, %3)
%5 = Pool{size=[2,2]}(%4)
%6 = Pool{size=[2,2] window={pads=[1,2,3,4]}}(%0)
return %6, %5
)");
}

TEST_F(Rules, ADepthwiseConvolutionIsChainedToItsProjection) {
  using enum schema::Conv::Kind;
  const Value image = Input({1, 16, 16, 8});
  const Value spatial =
      builder_.Add(schema::Conv{kDepthwise, {}, false, {}}, {image, Weight({3, 3, 8, 1})});
  const Value projected = builder_.Add(schema::Conv{kOrdinary, {}, false, {}},
                                       {builder_.Apply(kRelu6, {spatial}), Weight({1, 1, 8, 4})});
  EXPECT_EQ(Rewritten({projected}), R"(
%3 = Weights{recipe=(
  return %0
)}(%2)
%4 = Weights{recipe=(
  return %0
)}(%1)
%5 = ConvChain{stages=[{Depthwise epilogue=[Relu6(x0)]},{Ordinary}]}(%0, %4, %3)
return %5
)");
}

TEST_F(Rules, LookupsArePooledAndJoinedButNotByAMaximum) {
  const Value table = Weight({50, 8});
  const auto pooled = [&](schema::Reduce::Kind kind) {
    const Value ids =
        inputs_.emplace_back(builder_.AddInput({DType::kInt32, Shape{3, 5}}, Origin::kData));
    const Value rows = builder_.Apply(LayoutKind::kGather, {table, ids, builder_.Integer(0)});
    return builder_.Add(schema::Reduce{kind, -2}, {rows});
  };
  const Values parts = {pooled(schema::Reduce::Kind::kMean), pooled(schema::Reduce::Kind::kMax),
                        builder_.Integer(1)};
  EXPECT_EQ(Rewritten({builder_.Apply(LayoutKind::kConcat, parts)}), R"(
%3 = Embedding{parts=[{Rows Sum Floats}]}(%0, %2)
%4 = Reduce{Max first_axis=-2}(%3)
%5 = Embedding{parts=[{Bags Mean Floats},{Given Sum Floats}]}(%0, %1, %4)
return %5
)");
}

TEST_F(Rules, AFunctionPrintsWithItsTypes) {
  const Value x = Input({Dim::Unknown(), 8});
  builder_.SetContext("dense", builder_.top());
  builder_.SetResults({Product(x, Weight({8, 4}))});
  EXPECT_EQ(ToText(builder_), R"(%1 = input : Float[s1,8]
%2 = weight : Float[8,4]  # dense
%3 = MatMul(%1, %2) : Float[s1,4]  # dense
return %3
)");
}

TEST_F(Rules, TheVerifierFindsAFusionOfTheWrongShape) {
  const Value x = Input({3, 8});
  builder_.SetResults({builder_.AddLike(schema::MatMul(), {x, Weight({8, 4})}, {x}).output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Rules, TheVerifierFindsAMissingInput) {
  const Value x = Input({3, 8});
  builder_.SetResults({builder_.AddLike(schema::MatMul(), {x}, {x}).output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Rules, TheVerifierFindsAnUnlistedUser) {
  const Value x = Input({3});
  builder_.SetResults({builder_.Apply(kRelu, {x})});
  EXPECT_NO_THROW(Verify(builder_));
  x->users.clear();
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Rules, TheVerifierFindsAValueThatLeavesItsLoop) {
  builder_.SetResults({builder_.OpenLoop({Type()})->state->output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

}  // namespace
}  // namespace zentf::test
