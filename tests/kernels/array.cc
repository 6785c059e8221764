#include "tests/kernels/array.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace zentf::test {
namespace {

uint64_t RandomBits() {
  static std::mt19937_64 generator;
  static const testing::TestInfo* seeded_for = nullptr;
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  if (std::exchange(seeded_for, tests.current_test_info()) != tests.current_test_info()) {
    // Only --gtest_shuffle, with which to search further, brings other seeds.
    generator.seed(GTEST_FLAG_GET(shuffle) ? tests.random_seed() : 0);
  }
  return generator();
}

Array Gather(const Array& array, const Dims& shape, const Dims& strides) {
  Array result(shape);
  for (int64_t i = 0; i < result.size(); ++i) result[i] = array[OffsetOf(i, shape, strides)];
  return result;
}

int64_t SizeFrom(const Dims& shape, int64_t axis) {
  return Product(std::span(shape).subspan(axis));
}

}  // namespace

Array Array::As(DType type) const {
  Array result = *this;
  result.dtype = type;
  for (Number& number : result.values) {
    if (type == DType::kBool) number = number.value > 0 ? 1 : 0;
    if (type == DType::kHalf)
      number = static_cast<float>(Half::From(static_cast<float>(number.value)));
    if (type == DType::kInt32 || type == DType::kInt64 || IsByte(type)) {
      number = static_cast<double>(static_cast<int64_t>(number.value));  // Never -0.
    }
    if (type != DType::kBFloat16) continue;
    number = static_cast<float>(BFloat16::From(static_cast<float>(number.value)));
  }
  return result;
}

int64_t Between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(RandomBits() % (most - least + 1));
}

Array Uniform(const Dims& shape, double least, double most) {
  Array array(shape);
  for (Number& number : array.values) {
    number = static_cast<float>(least + (most - least) * 0x1p-53 * (RandomBits() >> 11));
  }
  return array;
}

Array Integers(const Dims& shape, int64_t least, int64_t most) {
  Array array(shape);
  for (Number& number : array.values) number = static_cast<double>(Between(least, most));
  return array;
}

Array BroadcastTo(const Array& array, const Dims& shape) {
  if (array.shape == shape) return array;
  return Gather(array, shape, BroadcastStrides(array.shape, shape.size()));
}

Array Transpose(const Array& array, const std::vector<int32_t>& axes) {
  Dims shape, strides;
  for (const int32_t axis : axes) {
    shape.push_back(array.shape[axis]);
    strides.push_back(SizeFrom(array.shape, axis + 1));
  }
  return Gather(array, shape, strides);
}

Array SwapLastAxes(const Array& array) {
  std::vector<int32_t> axes(array.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.end()[-1], axes.end()[-2]);
  return Transpose(array, axes);
}

Array Concatenate(const std::vector<Array>& arrays, int64_t axis) {
  Dims shape = arrays[0].shape;
  shape[axis] = 0;
  for (const Array& array : arrays) shape[axis] += array.shape[axis];
  Array result(shape);
  auto next = result.values.begin();
  for (int64_t outer = 0; next != result.values.end(); ++outer) {
    for (const Array& array : arrays) {
      const int64_t run = SizeFrom(array.shape, axis);
      next = std::copy_n(array.values.begin() + outer * run, run, next);
    }
  }
  return result;
}

Array Repeat(const Array& array, int64_t times, int64_t axis) {
  Array spread = array;
  spread.shape.insert(axis + 1, 1);
  Dims shape = spread.shape;
  shape[axis + 1] = times;
  Array result = BroadcastTo(spread, shape);
  result.shape = array.shape;
  result.shape[axis] *= times;
  return result;
}

}  // namespace zentf::test
