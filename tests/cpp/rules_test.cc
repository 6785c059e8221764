// Rules on functions that are written by hand, read as text; and the verifier that watches them.
#include "tensorflow_plugin/rules/rules.h"

#include <gtest/gtest.h>

#include <string>

#include "tensorflow_plugin/ir/emit.h"
#include "tensorflow_plugin/ir/print.h"
#include "tensorflow_plugin/ir/verify.h"
#include "tensorflow_plugin/schema/print.h"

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
    return "\n" + ToText(Emit(builder_, inputs_, builder_.results()).program);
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
