// Elementwise functions of integers and truth values, written so that the compiler vectorises them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "engine/base/error.h"
#include "engine/runtime/context.h"
#include "engine/steps/tensor.h"

namespace zentf::steps {

// How a bool is stored.
using Truth = uint8_t;

constexpr DType DTypeOf(float /*element*/) { return DType::kFloat; }
constexpr DType DTypeOf(BFloat16 /*element*/) { return DType::kBFloat16; }
constexpr DType DTypeOf(Half /*element*/) { return DType::kHalf; }
constexpr DType DTypeOf(int8_t /*element*/) { return DType::kInt8; }
constexpr DType DTypeOf(int32_t /*element*/) { return DType::kInt32; }
constexpr DType DTypeOf(int64_t /*element*/) { return DType::kInt64; }
constexpr DType DTypeOf(Truth /*element*/) { return DType::kBool; }

// Calls use(T()) for the listed type that stores elements of `dtype`. Rejects any other.
template <typename T, typename... Others>
auto WithElement(DType dtype, const auto& use, const auto&... complaint) {
  if (dtype == DTypeOf(T())) return use(T());
  if constexpr (sizeof...(Others) > 0) {
    return WithElement<Others...>(dtype, use, complaint...);
  } else {
    Reject(complaint...);
  }
}

// The same for any integer type and bool. A uint8 is stored as a Truth is.
auto WithInteger(DType dtype, const auto& use) {
  return WithElement<int32_t, int64_t, int8_t, Truth>(dtype == DType::kUInt8 ? DType::kBool : dtype,
                                                      use, "Expected integers or bool, but got ",
                                                      NameOf(dtype));
}

// Integers wrap around, as in TensorFlow.
template <typename Arithmetic>
struct Wrapping {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(Arithmetic()(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    } else {
      return Arithmetic()(a, b);
    }
  }
};

inline constexpr int64_t kMapBlock = 16;

// Reads a tensor block by block. One of a single element repeats.
template <typename T>
class Blocks {
 public:
  explicit Blocks(const Tensor& tensor) : data_(tensor.as<T>()), repeats_(tensor.size() == 1) {
    if (repeats_) repeated_.fill(*data_);
  }

  const T* From(int64_t index) const { return repeats_ ? repeated_.data() : data_ + index; }

 private:
  const T* data_;
  bool repeats_;
  std::array<T, kMapBlock> repeated_ = {};
};

// output[i] = function(inputs[i]...). The output may be one of the inputs.
template <typename Function, typename... T>
void Map(const Context& context, const Tensor& output, Function function,
         const Blocks<T>&... inputs) {
  using Result = decltype(function(T()...));
  const int64_t count = output.size();
  const auto map_block = [function](Result* target, const T*... sources) {
    Result block[kMapBlock];
    for (int64_t i = 0; i < kMapBlock; ++i) block[i] = function(sources[i]...);
    std::memcpy(target, block, sizeof(block));
  };
  const int64_t blocks = count / kMapBlock;
  if (blocks > 0) {
    context.ParallelRanges(blocks, kMapBlock, [&](Range range) {
      Result* target = output.as<Result>();
      for (int64_t i = range.begin * kMapBlock; i < range.end * kMapBlock; i += kMapBlock) {
        map_block(target + i, inputs.From(i)...);
      }
    });
  }
  for (int64_t i = blocks * kMapBlock; i < count; ++i) {
    output.as<Result>()[i] = function(*inputs.From(i)...);
  }
}

}  // namespace zentf::steps
