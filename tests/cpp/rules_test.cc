// The rules, on graphs as text. Each test gives a graph and the program that it must become.
#include "engine/rules/rules.h"

#include <gtest/gtest.h>

#include <string>

#include "engine/base/text.h"
#include "engine/compiler/compile.h"
#include "engine/compiler/parse.h"
#include "engine/schema/print.h"

namespace zentf::test {
namespace {

std::string Rewritten(std::string_view text) {
  compiler::Graph graph{compiler::Options()};
  compiler::Parse(text, graph);
  return "\n" + ToText(compiler::Compile(graph).module.versions[0].program);
}

TEST(Rules, AnEpilogueKeepsTheOrderOfItsArithmetic) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[n,8]
%w = weight : Float[8,4]
%scale = weight : Float[4]
%product = MatMul(%x, %w)
%centred = Sub(%product, 3.0)
%y = Mul(%centred, %scale)
return %y
)"),
            R"(
%3 = Weights{recipe=(
  return %0
)}(%1)
%4 = MatMul{epilogue=[Sub(x0, 3); Mul(r0, x1)]}(%0, %3, %2)
return %4
)");
}

TEST(Rules, AProductWithTwoReadersTakesNoEpilogue) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[4,4]
%product = MatMul(%x, %x)
%y = Relu(%product)
return %product, %y
)"),
            R"(
%1 = MatMul(%0, %0)
%2 = Elementwise{formula=[Relu(x0)]}(%1)
return %1, %2
)");
}

TEST(Rules, HardSwishIsOneInstructionInEitherOrder) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[4]
%plus3 = Add(%x, 3.0)
%gate = Relu6(%plus3)
%gated = Mul(%x, %gate)
%scaled_last = Mul(%gated, 0.5)
%plus3_again = Add(%x, 3.0)
%gate_again = Relu6(%plus3_again)
%half_gate = Mul(0.5, %gate_again)
%scaled_first = Mul(%half_gate, %x)
%plus2 = Add(%x, 2.0)
%other_gate = Relu6(%plus2)
%near_miss = Mul(%x, %other_gate)
return %scaled_last, %scaled_first, %near_miss
)"),
            R"(
%1 = Elementwise{formula=[HardSwish(x0, 0.5, 1)]}(%0)
%2 = Elementwise{formula=[HardSwish(x0, 1, 0.5)]}(%0)
%3 = Elementwise{formula=[Add(x0, 2); Relu6(r0); Mul(x0, r1)]}(%0)
return %2, %1, %3
)");
}

TEST(Rules, AttentionIsScaledBeforeItsProduct) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[5,2,8]
%heads = Layout{Transpose}(%x, [1,0,2])
%queries = Mul(%heads, 0.25)
%scores = MatMul{transpose_b}(%queries, %heads)
%odds = Softmax(%scores)
%y = MatMul(%odds, %heads)
return %y
)"),
            R"(
%1 = Elementwise{formula=[Mul(x0, 0.25)]}(%0)
%2 = Attention{q_axes=[1,0,2] k_axes=[1,0,2] v_axes=[1,0,2] output_axes=[0,1,2] All}(%1, %0, %0)
return %2
)");
}

TEST(Rules, TransposesAndViewsLeaveAProduct) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[2,3,8]
%w = input : Float[4,8]
%rows = Layout{Reshape}(%x, [6,8])
%columns = Layout{Transpose}(%w, [1,0])
%product = MatMul(%rows, %columns)
%y = Layout{Reshape}(%product, [2,3,4])
return %y
)"),
            R"(
%2 = MatMul{transpose_b}(%0, %1)
return %2
)");
}

TEST(Rules, ProductsOfOneInputAreGroupedOrGated) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[3,8]
%y = input : Float[3,8]
%w = weight : Float[8,4]
%v = weight : Float[8,4]
%yw = MatMul(%y, %w)
%gate = Swish(%yw)
%xw = MatMul(%x, %w)
%xv = MatMul(%x, %v)
%yv = MatMul(%y, %v)
%gated = Mul(%yv, %gate)
return %xw, %xv, %gated
)"),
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

TEST(Rules, OnlyASortedTopJoinsItsProduct) {
  EXPECT_EQ(Rewritten(R"(
%w = weight : Float[8,50]
%x = input : Float[3,8]
%y = input : Float[3,8]
%xw = MatMul(%x, %w)
%sorted, %ids = TopK(%xw, 5)
%yw = MatMul(%y, %w)
%unsorted, %other_ids = TopK{sorted=0}(%yw, 5)
return %sorted, %unsorted
)"),
            R"(
%3 = Constant{Int64[] [5]}()
%4 = Weights{recipe=(
  return %0
)}(%0)
%5 = MatMul(%2, %4)
%6, %7 = TopK{sorted=0 Int32}(%5, %3)
%8, %9 = MatMulTop{Int32}(%1, %4, %3)
return %8, %6
)");
}

TEST(Rules, ANormTakesItsResidualAndScaleButNotASumForAMean) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[3,8]
%residual = input : Float[3,8]
%scale = weight : Float[8]
%sum = Add(%x, %residual)
%squares = Square(%sum)
%mean = Reduce{Mean first_axis=-1 keep_dims}(%squares)
%variance = Add(%mean, 0.25)
%factor = Rsqrt(%variance)
%normalised = Mul(%sum, %factor)
%y = Mul(%normalised, %scale)
%x_squares = Square(%x)
%total = Reduce{Sum first_axis=-1 keep_dims}(%x_squares)
%shifted = Add(%total, 0.25)
%x_factor = Rsqrt(%shifted)
%near_miss = Mul(%x, %x_factor)
return %y, %near_miss
)"),
            R"(
%3 = Elementwise{formula=[Square(x0)]}(%0)
%4 = Reduce{Sum first_axis=-1 keep_dims}(%3)
%5 = Elementwise{formula=[Add(x0, 0.25); Rsqrt(r0)]}(%4)
%6 = Elementwise{formula=[Mul(x0, x1)]}(%0, %5)
%7 = Norm{centred=0 residual epsilon=0.25 epilogue=[Mul(x0, x1)]}(%0, %1, %2)
return %7, %6
)");
}

TEST(Rules, AWindowTakesThePaddingOfPixelsButNotOfChannels) {
  EXPECT_EQ(Rewritten(R"(
%image = input : Float[1,6,6,4]
%more_pixels = Layout{Pad}(%image, [[0,0],[1,2],[3,4],[0,0]])
%y = Pool{size=[2,2]}(%more_pixels)
%more_channels = Layout{Pad}(%image, [[0,0],[1,2],[3,4],[0,1]])
%near_miss = Pool{size=[2,2]}(%more_channels)
return %y, %near_miss
)"),
            R"(
%1 = Constant{Int64[4,2] [0,0,1,2,3,4,0,1]}()
%2 = Layout{Pad}(%0, %1)
%3 = Pool{size=[2,2]}(%2)
%4 = Pool{size=[2,2] window={pads=[1,2,3,4]}}(%0)
return %4, %3
)");
}

TEST(Rules, ADepthwiseConvolutionIsChainedToItsProjection) {
  EXPECT_EQ(Rewritten(R"(
%image = input : Float[1,16,16,8]
%taps = weight : Float[3,3,8,1]
%projection = weight : Float[1,1,8,4]
%spatial = Conv{Depthwise}(%image, %taps)
%clipped = Relu6(%spatial)
%y = Conv(%clipped, %projection)
return %y
)"),
            R"(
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

TEST(Rules, LookupsArePooledAndJoinedButNotByAMaximum) {
  EXPECT_EQ(Rewritten(R"(
%table = weight : Float[50,8]
%ids = input : Int32[3,5]
%other_ids = input : Int32[3,5]
%rows = Layout{Gather}(%table, %ids, 0)
%mean = Reduce{Mean first_axis=-2}(%rows)
%other_rows = Layout{Gather}(%table, %other_ids, 0)
%largest = Reduce{Max first_axis=-2}(%other_rows)
%y = Layout{Concat}(%mean, %largest, 1)
return %y
)"),
            R"(
%3 = Embedding{parts=[{Rows Sum Floats}]}(%0, %2)
%4 = Reduce{Max first_axis=-2}(%3)
%5 = Embedding{parts=[{Bags Mean Floats},{Given Sum Floats}]}(%0, %1, %4)
return %5
)");
}

TEST(Rules, TransposesCancelAroundAResidualAPadAndAConcatenation) {
  EXPECT_EQ(Rewritten(R"(
%image = input : Float[n,6,6,4]
%w = weight : Float[1,1,4,4]
%shift = weight : Float[4,1,1]
%a = Conv(%image, %w)
%first = Layout{Transpose}(%a, [0,3,1,2])
%shifted = Add(%first, %shift)
%clipped = Relu(%shifted)
%skip = Layout{Transpose}(%image, [0,3,1,2])
%sum = Add(%clipped, %skip)
%both = Layout{Concat}(%sum, %skip, 1)
%padded = Layout{Pad}(%both, [[0,0],[0,0],[1,1],[2,2]])
%last = Layout{Transpose}(%padded, [0,2,3,1])
%y = Pool{size=[2,2]}(%last)
return %y
)"),
            R"(
%3 = Weights{recipe=(
  return %0
)}(%1)
%4 = Weights{recipe=(
  %1 = Constant{Int64[4] [1,1,1,4]}()
  %2 = Layout{Reshape}(%0, %1)
  return %2
)}(%2)
%5 = Conv{Ordinary epilogue=[Add(x0, x1); Relu(r0); Add(r1, x2)]}(%0, %3, %4, %0)
%6 = Pool{size=[2,2] window={pads=[1,1,2,2]} parts=2}(%5, %0)
return %6
)");
}

TEST(Rules, ATransposeStaysIfMovingItWouldMakeTwo) {
  EXPECT_EQ(Rewritten(R"(
%x = input : Float[4,6]
%y = input : Float[4,6]
%sum = Add(%x, %y)
%turned = Layout{Transpose}(%sum, [1,0])
return %turned
)"),
            R"(
%2 = Constant{Int64[2] [1,0]}()
%3 = Elementwise{formula=[Add(x0, x1)]}(%0, %1)
%4 = Layout{Transpose}(%3, %2)
return %4
)");
}

TEST(Rules, ATransposeThatAProductTakesIsNotMoved) {
  EXPECT_EQ(Rewritten(R"(
%queries = input : Float[2,8]
%past = input : Float[30,8]
%new = input : Float[1,8]
%keys = Layout{Concat}(%past, %new, 0)
%turned = Layout{Transpose}(%keys, [1,0])
%scores = MatMul(%queries, %turned)
return %scores
)"),
            R"(
%3 = Constant{Int64[] [0]}()
%4 = Layout{Concat}(%1, %2, %3)
%5 = MatMul{transpose_b}(%0, %4)
return %5
)");
}

TEST(Rules, AChannelsLastInputIsNotTransposedForItsConvolution) {
  EXPECT_EQ(Rewritten(R"(
%image = input : Float[n,4,6,6] order [0,2,3,1]
%w = weight : Float[1,1,4,4]
%clipped = Relu(%image)
%last = Layout{Transpose}(%clipped, [0,2,3,1])
%y = Conv(%last, %w)
return %y
)"),
            R"(
%2 = Weights{recipe=(
  return %0
)}(%1)
%3 = Conv{Ordinary prologue=[Relu(x0)]}(%0, %2)
return %3
)");
}

bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

TEST(Rules, ZerosAroundPadsThatAPoolSkipsStayApart) {
  const auto pooled = [](std::string_view fields) {
    return Rewritten(StrCat(R"(
%x = input : Float[1,6,6,4]
%padded = Layout{Pad}(%x, [[0,0],[1,1],[1,1],[0,0]])
%y = Pool{average size=[3,3] window={pads=[0,1,0,1]} )",
                            fields, "}(%padded)\nreturn %y"));
  };
  EXPECT_FALSE(Has(pooled(""), "Layout{Pad}"));
  EXPECT_TRUE(Has(pooled("skips_pads"), "Layout{Pad}"));
}

TEST(Rules, AttentionReadsASixteenBitCacheButNotBytes) {
  const auto attending = [](std::string_view type) {
    return Rewritten(StrCat("%cache = input : ", type, R"([2,64,8]
%q = input : Float[2,1,8]
%wide = Cast{Float}(%cache)
%scores = MatMul{transpose_b}(%q, %wide)
%weights = Softmax{safe}(%scores)
%y = MatMul(%weights, %wide)
return %y)"));
  };
  EXPECT_TRUE(Has(attending("BFloat16"), "safe}(%1, %0, %0)"));
  EXPECT_TRUE(Has(attending("Int8"), "safe}(%1, %2, %2)"));
}

TEST(Rules, ADequantisedTableIsLookedUpInItsCodesIfItsScalesAreByGroups) {
  const auto looked_up = [](std::string_view scales) {
    return Rewritten(StrCat("%scales = weight : Float", scales, R"(
%codes = weight : Int8[10,2,16]
%ids = input : Int64[n]
%levels = Cast{Float}(%codes)
%groups = Mul(%levels, %scales)
%table = Layout{Reshape}(%groups, [10,32])
%y = Layout{Gather}(%table, %ids, 0)
return %y)"));
  };
  EXPECT_TRUE(Has(looked_up("[10,2,1]"), "Bytes"));
  EXPECT_FALSE(Has(looked_up("[10,2,1]"), "Weights"));
  EXPECT_FALSE(Has(looked_up("[10,1,16]"), "Bytes"));
}

TEST(Rules, ProductsAreGroupedUnlessOnesScaleComesFromTheOther) {
  const auto scaled_by_span_of = [](std::string_view tensor) {
    return Rewritten(StrCat(R"(
%x = input : Float[3,8]
%w = weight : Float[8,4]
%v = weight : Float[8,4]
%positive = Relu(%x)
%rows = Softmax(%positive)
%xw = MatMul(%rows, %w)
%low, %high = Span(%)",
                            tensor, R"()
%xv = MatMul(%rows, %v)
%y = Mul(%xv, %high)
return %xw, %y)"));
  };
  EXPECT_TRUE(Has(scaled_by_span_of("x"), "MatMulGroup"));
  EXPECT_FALSE(Has(scaled_by_span_of("xw"), "MatMulGroup"));
}

TEST(Rules, RoundingAgainToTheSameLevelsIsDropped) {
  const auto rounded_again_by = [](std::string_view scale) {
    constexpr std::string_view kHow =
        "{quantisation={Affine least=0 most=255 ties_to_even clamps}}";
    return Rewritten(StrCat("%x = input : Float[3,8]\n%scale = weight : Float[]\n",
                            "%other = weight : Float[]\n%zero = weight : Float[]\n",
                            "%levels = FindLevels", kHow, "(%scale, %zero)\n",  //
                            "%again = FindLevels", kHow, "(%", scale, ", %zero)\n",
                            "%rounded = FakeQuant", kHow, "(%x, %levels)\n",
                            "%moved = Layout{Transpose}(%rounded, [1,0])\n",  //
                            "%y = FakeQuant", kHow, "(%moved, %again)\nreturn %y"));
  };
  const auto has_two = [](const std::string& text) {
    return text.find("FakeQuant") != text.rfind("FakeQuant");
  };
  EXPECT_TRUE(Has(rounded_again_by("scale"), "FakeQuant"));
  EXPECT_FALSE(has_two(rounded_again_by("scale")));
  EXPECT_TRUE(has_two(rounded_again_by("other")));
}

TEST(Rules, TransposesAfterAConvolutionWithTwoReadersSettle) {
  EXPECT_TRUE(Has(Rewritten(R"(
%image = input : Float[2,6,8,4]
%w = weight : Float[1,1,4,8]
%conv = Conv(%image, %w)
%biased = Add(%conv, 1.0)
%first = Layout{Transpose}(%biased, [0,3,1,2])
%most = Reduce{Max first_axis=-2 keep_dims}(%first)
%scaled = Mul(%first, 2.0)
return %most, %scaled
)"),
                  "Conv{Ordinary epilogue="));
}

}  // namespace
}  // namespace zentf::test
