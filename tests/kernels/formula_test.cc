#include <bit>

#include "engine/steps/operator.h"
#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

Formula Only(int opcode) {
  Instruction instruction = {static_cast<Opcode>(opcode)};
  for (int i = 0; i < OperandCount(instruction.opcode); ++i)
    instruction.operands[i] = Operand::Input(i);
  return {instruction};
}

Array CheckFormula(const Formula& formula, std::vector<Array> inputs) {
  inputs.erase(inputs.begin() + InputCount(formula), inputs.end());
  const Array expected = reference::Evaluate(formula, inputs);
  Check(schema::Elementwise{formula}, inputs, {expected});
  return expected;
}

TEST(Elementwise, EveryOpcodeOnEveryTail) {
  for (int opcode = 0; opcode < std::ssize(kOpcodes); ++opcode) {
    SCOPED_TRACE(opcode);
    for (int64_t size = 16; size < 32; ++size) {
      const Dims shape = {size - 15 * (size % 2 ^ opcode % 2)};
      CheckFormula(Only(opcode), {Uniform(shape, -8, 8), Uniform(shape), Uniform(shape)});
    }
  }
}

TEST(Elementwise, EveryOpcodeOnEveryPairOfSpecialValues) {
  const Array special({11}, {kNan, kInf, -kInf, 0, -0.0, 1, -1, 200, -200, 0x1p100, -0x1p100});
  const Array a = Repeat(special, 11, 0);
  const Array b = Concatenate(std::vector(11, special), 0);
  for (int opcode = 0; opcode < std::ssize(kOpcodes); ++opcode) {
    SCOPED_TRACE(opcode);
    CheckFormula(Only(opcode), {a, b, Uniform(a.shape)});
  }
}

// Many such rows are joined into wide ones.
TEST(Elementwise, RowsNarrowerThanAVector) {
  for (int64_t columns = 1; columns <= 17; ++columns) {
    const Dims shape = {Between(64, 400), columns};
    const Array row = Uniform({columns}), column = Uniform({shape[0], 1});
    Tail tail;
    tail.Then(Opcode::kSub, row).Then(Opcode::kMul, 3).Then(Opcode::kAdd, Uniform(shape));
    tail.Then(Opcode::kMax, column)
        .Then(Opcode::kSelect, tail.Read(row), tail.Read(Uniform({columns})));
    CheckFormula(tail.formula, tail.Following({Uniform(shape)}));
    CheckFormula(Only(static_cast<int>(Opcode::kDiv)), {Uniform(shape), Uniform({columns}, 1, 2)});
  }
}

TEST(Elementwise, OverflowGivesInfinity) {
  Check(schema::Elementwise{Only(static_cast<int>(Opcode::kExp))},
        {Array({4}, {88.5, 88.75, 200, 1e30})}, {[] {
          Array expected({4}, kInf);
          expected[0] = {std::exp(88.5), 8 * kRoundoff * std::exp(88.5)};
          return expected;
        }()});
}

// Floats of every sign and exponent, and more densely where the functions bend.
TEST(Elementwise, FunctionsKeepTheirStatedAccuracy) {
  Array x = Concatenate({Uniform({30000}, -2, 2), Uniform({30000}, -90, 90), Array({30000})}, 0);
  for (int64_t i = 60000; i < x.size(); ++i) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(Between(0, UINT32_MAX)));
    x[i] = std::isnormal(value) ? value : 0;
  }
  const steps::Tensor placed = Place(x);
  for (int opcode = 0; opcode < std::ssize(kOpcodes); ++opcode) {
    if (kOpcodes[opcode].operands > 1) continue;
    SCOPED_TRACE(opcode);
    const Array expected = reference::Evaluate(Only(opcode), {x});
    ForEachBackEnd([&] {
      steps::Tensor input = placed, output;
      executor::MakeOperator(schema::Elementwise{Only(opcode)})(Caller(1).context(), {&input, 1},
                                                                {&output, 1});
      EXPECT_TRUE(Matches(output, expected));
    });
  }
}

TEST(Elementwise, PowersOfAnySizeAndSign) {
  const Formula power = Only(static_cast<int>(Opcode::kPow));
  CheckFormula(power, {Uniform({3000}, 0, 1e6), Uniform({3000}, -7, 7)});
  CheckFormula(power, {Uniform({3000}, 0.99, 1.01), Uniform({3000}, -9000, 9000)});
  CheckFormula(power, {Uniform({3000}, -9, 9), Integers({3000}, -40, 40)});
  Check(schema::Elementwise{power}, {Array({4}, {2, -3, 49, 10}), Array({4}, {20, 5, 0.5, 7})},
        {Array({4}, {1048576, -243, 7, 1e7})});
}

TEST(Elementwise, EveryWayToBroadcast) {
  const Dims whole = {2, 3, 19};
  const auto part = [&](int kept) {
    Dims shape;
    for (int axis = 0; axis < 3; ++axis) shape.push_back(kept >> axis & 1 ? whole[axis] : 1);
    while (!shape.empty() && shape[0] == 1 && Coin()) shape.erase(0);
    return Integers(shape, -1, 9);
  };
  for (int ways = 0; ways < 64; ++ways) {
    CheckFormula(Only(static_cast<int>(Opcode::kSub)), {part(ways), part(ways >> 3)});
    CheckFormula(Only(static_cast<int>(Opcode::kSelect)),
                 {part(ways), part(ways >> 3), part(Between(0, 7))});
  }
}

TEST(Elementwise, RandomFormulas) {
  int64_t checked = 0, unbounded = 0;
  for (int round = 0; round < 400; ++round) {
    Dims shape;
    for (int64_t rank = Between(0, 7); rank > 1; --rank) shape.push_back(OneOf({1, 1, 2, 3}));
    if (round % 10 != 0) shape.push_back(OneOf({0, 1, 2, 7, 16, 37}));
    if (round % 50 == 1) shape = OneOf({Dims{7, 3001}, Dims{3001, 7}, Dims{40, 21, 33}});
    const Tail tail = RandomTail(shape);
    const Array expected = CheckFormula(tail.formula, tail.Following({Uniform(shape, -3, 3)}));
    for (const Number& number : expected.values) ++(number.error < 1e-2 ? checked : unbounded);
  }
  EXPECT_GT(checked, 4 * unbounded);
}

TEST(Elementwise, RejectsShapesThatDoNotFit) {
  const auto only = [](Opcode opcode) {
    return schema::Elementwise{Only(static_cast<int>(opcode))};
  };
  CheckRejects(only(Opcode::kMul), {Array({2, 3}), Array({2})}, {"[2,3]", "[2]"});
  CheckRejects(only(Opcode::kAddSame), {Array({2, 3}), Array({3})}, {"[2,3]", "[3]"});
  CheckRejects(only(Opcode::kBiasAdd), {Array({2, 3}), Array({1, 3})}, {"[2,3]", "[1,3]"});
}

}  // namespace
}  // namespace zentf::test
