// The IR's printer, its patterns, and the verifiers that watch the rules.
#include <gtest/gtest.h>

#include "engine/ir/pattern.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/rules/rules.h"

namespace zentf::test {
namespace {

using namespace ir;
using enum Opcode;

class Ir : public testing::Test {
 protected:
  Value Input(const Shape& shape, Origin origin = Origin::kData) {
    return builder_.AddInput({DType::kFloat, shape}, origin);
  }
  Value Weight(const Shape& shape) { return Input(shape, Origin::kWeights); }
  Value Product(Value a, Value b) { return builder_.Add(schema::MatMul(), {a, b}); }

  Builder builder_;
};

TEST_F(Ir, AFunctionPrintsWithItsTypes) {
  const Value x = Input({Dim::Unknown(), 8});
  builder_.SetContext("dense", builder_.top());
  builder_.SetResults({Product(x, Weight({8, 4}))});
  EXPECT_EQ(ToText(builder_), R"(%1 = input : Float[s1,8]
%2 = weight : Float[8,4]  # dense
%3 = MatMul(%1, %2) : Float[s1,4]  # dense
return %3
)");
}

TEST_F(Ir, TheVerifierFindsAFusionOfTheWrongShape) {
  const Value x = Input({3, 8});
  builder_.SetResults({builder_.AddLike(schema::MatMul(), {x, Weight({8, 4})}, {x}).output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Ir, TheVerifierFindsAMissingInput) {
  const Value x = Input({3, 8});
  builder_.SetResults({builder_.AddLike(schema::MatMul(), {x}, {x}).output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Ir, TheVerifierFindsAnUnlistedUser) {
  const Value x = Input({3});
  builder_.SetResults({builder_.Apply(kRelu, {x})});
  EXPECT_NO_THROW(Verify(builder_));
  x->users.clear();
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Ir, TheVerifierFindsAValueThatLeavesItsLoop) {
  builder_.SetResults({builder_.OpenLoop({Type()})->state->output()});
  EXPECT_THROW(Verify(builder_), Unsound);
}

TEST_F(Ir, AFusedNodeMayNotComeBeforeItsPhase) {
  const Value x = Input({3, 8});
  const schema::Norm with_residual = [] {
    schema::Norm norm;
    norm.residual = true;
    return norm;
  }();
  builder_.SetResults({builder_.AddLike(with_residual, {x, x}, {x}).output()});
  EXPECT_THROW(rules::ApplyRules(builder_), Unsound);
}

TEST_F(Ir, APatternTriesBothOrdersOnlyIfTheyCommute) {
  const Value x = Input({3}), y = Input({3});
  const auto is_gated = [&](Opcode opcode, Value first, Value second) {
    using namespace pattern;
    Value captured;
    return Matches(builder_.Apply(opcode, {first, second}),
                   Op(opcode, Op(kSigmoid, Capture(captured)), Equal(captured)));
  };
  const Value of_x = builder_.Apply(kSigmoid, {x});
  EXPECT_TRUE(is_gated(kMul, of_x, x));
  EXPECT_TRUE(is_gated(kMul, x, of_x));
  EXPECT_FALSE(is_gated(kMul, y, of_x));
  EXPECT_TRUE(is_gated(kSub, of_x, x));
  EXPECT_FALSE(is_gated(kSub, x, of_x));
  // The first order captures the wrong value, and fails only afterwards.
  EXPECT_TRUE(is_gated(kMul, of_x, builder_.Apply(kSigmoid, {of_x})));
}

}  // namespace
}  // namespace zentf::test
