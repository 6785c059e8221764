// float64 arrays in which each element knows how far a float32 kernel may be from it. Tolerances
// thus follow from the arithmetic, element by element, and are zero on small integers.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"

namespace zentf::test {

inline constexpr double kRoundoff = 0x1p-24;  // The relative error of one float32 operation.
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Number {
  // A value that float32 holds exactly.
  Number(double exact = 0)  // NOLINT(google-explicit-constructor)
      : value(exact), magnitude(std::abs(exact)), whole(exact == std::trunc(exact)) {}
  Number(double near, double within) : value(near), error(within), magnitude(std::abs(near)) {}

  bool Admits(double actual) const {
    if (error == kInf) return true;
    if (std::isnan(value)) return std::isnan(actual);
    return actual == value || (std::isfinite(value) && std::abs(actual - value) <= error);
  }

  double value;
  double error = 0;    // Infinite where rounding could lead anywhere, as near a pole.
  double magnitude;    // What the value would be if nothing had cancelled.
  bool whole = false;  // Made from integers alone.
};

// A sum of products, added up in any order.
class Sum {
 public:
  void Add(const Number& a, const Number& b) {
    value_ += a.value * b.value;
    magnitude_ += std::abs(a.value * b.value);
    error_ += a.error * (std::abs(b.value) + b.error) + b.error * std::abs(a.value);
    whole_ &= a.whole && b.whole;
    ++terms_;
  }
  void Add(const Number& term) { Add(term, 1); }

  Number Total(double divisor = 1) const {
    if (!std::isfinite(value_) || (whole_ && magnitude_ < 0x1p24 && divisor == 1)) return value_;
    Number total(value_ / divisor, (error_ + (terms_ + 2) * kRoundoff * magnitude_) / divisor);
    total.magnitude = magnitude_ / divisor;
    return total;
  }

 private:
  double value_ = 0, magnitude_ = 0, error_ = 0, terms_ = 0;
  bool whole_ = true;
};

struct Array {
  explicit Array(const Dims& dims, Number fill = 0) : shape(dims), values(Product(dims), fill) {}
  Array(const Dims& dims, const std::vector<double>& exact)
      : shape(dims), values(exact.begin(), exact.end()) {}
  Array(const Dims& dims, std::initializer_list<double> exact) : Array(dims, std::vector(exact)) {}

  int64_t size() const { return std::ssize(values); }
  int64_t rank() const { return std::ssize(shape); }
  Number& operator[](int64_t index) { return values[index]; }
  const Number& operator[](int64_t index) const { return values[index]; }

  // Rounded to `type`, and handed to the operator as that.
  Array As(DType type) const;

  Dims shape;
  std::vector<Number> values;
  DType dtype = DType::kFloat;
  bool weight = false;  // The operator is tried both with and without its packed forms.
};

// The generator starts afresh in each test.
int64_t Between(int64_t least, int64_t most);
template <typename T>
T OneOf(std::initializer_list<T> choices) {
  return choices.begin()[Between(0, std::ssize(choices) - 1)];
}
inline bool Coin() { return Between(0, 1) == 1; }

Array Uniform(const Dims& shape, double least = -1, double most = 1);
Array Integers(const Dims& shape, int64_t least = -3, int64_t most = 3);

inline Array Weight(Array array) {
  array.weight = true;
  return array;
}

Array BroadcastTo(const Array& array, const Dims& shape);
Array Transpose(const Array& array, const std::vector<int32_t>& axes);
Array SwapLastAxes(const Array& array);
Array Concatenate(const std::vector<Array>& arrays, int64_t axis);
Array Repeat(const Array& array, int64_t times, int64_t axis);

}  // namespace zentf::test
