// Under determinism an example's bits do not depend on its place in the batch. That they do not
// depend on threads or on the cache is part of every Check.
#include <gtest/gtest.h>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

// The first input holds one example, which is repeated.
void ExpectEqualExamples(const schema::Operation& operation, std::vector<Array> inputs) {
  const Array example = inputs[0];
  for (const int count : {2, 5, 7, 19, 53}) {
    SCOPED_TRACE(StrCat(schema::OpName(operation), " of ", count, " times ", example.shape));
    inputs[0] = Concatenate(std::vector(count, example), 0);
    ForEachBackEnd([&] {
      const std::string all = DeterministicBytes(operation, inputs, 1, 3, true);
      const size_t each = all.size() / count;
      ASSERT_TRUE(all.substr(each) == all.substr(0, all.size() - each));
    });
  }
}

TEST(Determinism, Products) {
  for (const int64_t columns : {1, 5, 16, 40, 130}) {
    const Array b = Uniform({300, columns});
    ExpectEqualExamples(schema::MatMul(), {Uniform({1, 300}), Weight(b)});
    ExpectEqualExamples(schema::MatMul(), {Uniform({1, 300}), b});
  }
}

TEST(Determinism, Convolutions) {
  const schema::Conv conv = {.window = {.same = true}, .epilogue = {}};
  ExpectEqualExamples(conv, {Uniform({1, 5, 5, 32}), Weight(Uniform({3, 3, 32, 40}))});
  ExpectEqualExamples(conv, {Uniform({1, 7, 7, 12}), Weight(Uniform({2, 2, 6, 10}))});
  ExpectEqualExamples(conv, {Uniform({1, 1, 3, 70}), Weight(Uniform({1, 1, 70, 9}))});
}

TEST(Determinism, Rows) {
  for (const int64_t columns : {3, 10, 30, 100}) {
    ExpectEqualExamples(schema::Softmax(), {Uniform({1, columns})});
    ExpectEqualExamples(schema::Norm(), {Uniform({1, columns})});
    ExpectEqualExamples(schema::Reduce{.first_axis = -1}, {Uniform({1, columns})});
  }
}

}  // namespace
}  // namespace zentf::test
