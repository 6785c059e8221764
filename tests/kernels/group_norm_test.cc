#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

void CheckNorm(int64_t groups, const Array& x, Tail (*make_tail)(const Dims&) = UsualTail) {
  const Tail tail = make_tail(x.shape);
  const schema::GroupNorm norm = {groups, 1e-3F, tail.formula};
  Check(norm, tail.Following({x}), {tail.After(reference::GroupNorm(norm, x))});
}

TEST(GroupNorm, EveryTailOfChannels) {
  for (int64_t channels = 1; channels <= 82; ++channels) {
    int64_t groups = Between(0, channels);
    while (groups > 0 && channels % groups != 0) --groups;
    CheckNorm(groups, Uniform({Between(1, 3), Between(1, 6), Between(1, 6), channels}),
              channels % 8 == 0 ? RandomTail : UsualTail);
  }
}

TEST(GroupNorm, ManyPositionsAboutALargeMean) {
  CheckNorm(4, Uniform({2, 1031, 20}, 9999, 10001));
  CheckNorm(0, Uniform({1, 7, 9, 11, 3}, -1e6 - 9, -1e6));
  Array steps = Uniform({1, 600, 4});
  for (int64_t i = 0; i < steps.size(); ++i) steps[i] = i / 400 * 1000 + i % 4;
  CheckNorm(2, steps);
}

TEST(GroupNorm, ANanOrAnInfinitySpoilsOnlyItsGroup) {
  for (const double odd : {kNan, kInf}) {
    Array x = Uniform({2, 300, 6});
    x[Between(0, x.size() - 1)] = odd;
    CheckNorm(3, x);
  }
}

TEST(GroupNorm, EmptyAndUnfit) {
  for (const Dims& shape : {Dims{0, 3, 4}, Dims{2, 0, 4}})
    Check(schema::GroupNorm{2, 1, {}}, {Array(shape)}, {Array(shape)});
  CheckRejects(schema::GroupNorm{3, 1, {}}, {Array({2, 3, 4})}, {"[2,3,4]", "3 groups"});
}

TEST(ManyCores, ShareOneExampleOfAGroupNorm) {
  const Array x = Uniform({1, 4000, 96});
  const schema::GroupNorm norm = {2, 1e-3F, {}};
  CheckOnManyCores(norm, {x}, {reference::GroupNorm(norm, x)}, 16);
}

}  // namespace
}  // namespace zentf::test
