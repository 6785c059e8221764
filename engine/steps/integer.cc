// Arithmetic on counters, shapes, ids and masks. Overflow wraps around, as in TensorFlow.
#include <algorithm>
#include <functional>
#include <type_traits>
#include <utility>

#include "engine/base/error.h"
#include "engine/steps/copy.h"
#include "engine/steps/map.h"
#include "engine/steps/operator.h"

namespace zentf::steps {
namespace {

template <typename Comparison>
struct Test {
  template <typename T>
  Truth operator()(T a, T b) const {
    return Comparison()(a, b);
  }
};

template <typename Function>
constexpr bool kIsTest = false;
template <typename Comparison>
constexpr bool kIsTest<Test<Comparison>> = true;

template <typename Comparison>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    return Comparison()(a, b) ? a : b;
  }
};

// The count is clamped to the width, as in TensorFlow.
template <bool kLeft>
struct Shift {
  template <typename T>
  T operator()(T a, T count) const {
    count = std::clamp<T>(count, 0, 8 * sizeof(T) - 1);
    return static_cast<T>(kLeft ? static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) << count)
                                : a >> count);
  }
};

struct FloorDiv {
  template <typename T>
  T operator()(T a, T b) const {
    Require(b != 0, "Integer division by zero");
    if (std::cmp_equal(b, -1)) return Wrapping<std::minus<>>()(T{0}, a);  // The division may trap.
    const bool rounded_up = a % b != 0 && std::cmp_less(a, 0) != std::cmp_less(b, 0);
    return static_cast<T>(a / b - rounded_up);
  }
};

struct FloorMod {
  template <typename T>
  T operator()(T a, T b) const {
    return Wrapping<std::minus<>>()(a, Wrapping<std::multiplies<>>()(FloorDiv()(a, b), b));
  }
};

// Leaves each input with one element or with all of the result's, and returns the result's shape.
Dims BroadcastInputs(const Context& context, Inputs inputs) {
  Dims shape = inputs[0].shape;
  for (const Tensor& input : inputs.subspan(1)) {
    if (input.shape != shape) shape = Broadcast(shape, input.shape);
  }
  for (Tensor& input : inputs) {
    if (input.size() != 1 && input.size() != Product(shape)) input = Expand(context, input, shape);
  }
  return shape;
}

// Reuses an input's buffer where it can, as for a loop's counter.
Tensor OutputFor(const Context& context, Inputs inputs, DType dtype, const Dims& shape) {
  for (Tensor& input : inputs) {
    if (input.dtype == dtype && input.shape == shape && input.MakeWritable()) return input;
  }
  return Tensor::Allocate(context, dtype, shape);
}

template <typename T, typename Function>
void BinaryOn(const Context& context, Inputs inputs, Tensor& output) {
  const DType dtype = kIsTest<Function> ? DType::kBool : inputs[0].dtype;
  if (dtype == DType::kBool && inputs[0].rank() == 0 && inputs[1].rank() == 0) {
    // A loop's condition needs no memory.
    static Truth truths[] = {0, 1};
    Truth* truth = &truths[Function()(*inputs[0].as<T>(), *inputs[1].as<T>()) != 0];
    output = {DType::kBool, {}, truth};
    return;
  }
  const Dims shape = BroadcastInputs(context, inputs);
  output = OutputFor(context, inputs, dtype, shape);
  Map(context, output, Function(), Blocks<T>(inputs[0]), Blocks<T>(inputs[1]));
}

// Calls visit(T()) for the type of the two operands.
auto WithTypeOf(Tensors operands, const auto& visit) {
  Require(operands[0].dtype == operands[1].dtype, "The operands differ in type");
  return WithInteger(operands[0].dtype, visit);
}

struct Implementation {
  Operator run;
  Preparer prepare = nullptr;
};

template <typename Function>
Implementation Binary() {
  const auto run = [](const Context& context, Inputs inputs, Outputs outputs) {
    WithTypeOf(inputs, [&]<typename T>(T) { BinaryOn<T, Function>(context, inputs, outputs[0]); });
  };
  // For a loop's counters and its condition.
  const auto prepare = [](const Context& /*context*/, const Places& places) {
    const Tensors inputs = places.inputs;
    const Tensors outputs = places.outputs;
    return WithTypeOf(inputs, [&]<typename T>(T) -> Action {
      if (outputs[0].size() != 1) return nullptr;
      return [a = inputs[0].as<T>(), b = inputs[1].as<T>(),
              result = outputs[0].as<std::invoke_result_t<Function, T, T>>()](const Context&) {
        *result = Function()(*a, *b);
      };
    });
  };
  return {run, prepare};
}

void LogicalNot(const Context& context, Inputs inputs, Outputs outputs) {
  Require(inputs[0].dtype == DType::kBool, "The operand must be bool");
  outputs[0] = OutputFor(context, inputs, DType::kBool, inputs[0].shape);
  Map(context, outputs[0], [](Truth a) -> Truth { return a == 0; }, Blocks<Truth>(inputs[0]));
}

template <typename T>
void ChooseOn(const Context& context, Inputs inputs, const Tensor& output) {
  Map(
      context, output, [](Truth condition, T a, T b) { return condition != 0 ? a : b; },
      Blocks<Truth>(inputs[0]), Blocks<T>(inputs[1]), Blocks<T>(inputs[2]));
}

void Choose(const Context& context, Inputs inputs, Outputs outputs) {
  const DType dtype = inputs[1].dtype;
  Require(inputs[0].dtype == DType::kBool && inputs[2].dtype == dtype,
          "The operands have the wrong types");
  const Dims shape = BroadcastInputs(context, inputs);
  outputs[0] = OutputFor(context, inputs, dtype, shape);
  switch (dtype) {
    case DType::kInt32:
      return ChooseOn<int32_t>(context, inputs, outputs[0]);
    case DType::kInt64:
      return ChooseOn<int64_t>(context, inputs, outputs[0]);
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kBool:
      return ChooseOn<Truth>(context, inputs, outputs[0]);
    case DType::kFloat:
      return ChooseOn<float>(context, inputs, outputs[0]);
    case DType::kBFloat16:
    case DType::kHalf:
      return ChooseOn<uint16_t>(context, inputs, outputs[0]);
    default:
      Reject("Cannot select among lists");
  }
}

void Count(const Context& context, Inputs inputs, Outputs outputs) {
  for (const Tensor& input : inputs) {
    Require(input.rank() <= 1, "A range takes scalars, not the shape ", input.shape);
  }
  const int64_t start = IntegerOf(inputs[0], "start");
  const int64_t limit = IntegerOf(inputs[1], "limit");
  const int64_t delta = IntegerOf(inputs[2], "delta");
  Require(delta != 0 && (delta > 0 ? start <= limit : start >= limit), "Cannot count from ", start,
          " to ", limit, " in steps of ", delta);
  const uint64_t distance = static_cast<uint64_t>(std::max(start, limit)) - std::min(start, limit);
  const uint64_t step = delta > 0 ? delta : -static_cast<uint64_t>(delta);
  const auto count = static_cast<int64_t>(distance == 0 ? 0 : (distance - 1) / step + 1);
  const Tensor& output = outputs[0] = Tensor::Allocate(context, inputs[0].dtype, {count});
  const auto fill = [&]<typename T>(T* values) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<T>(start + static_cast<uint64_t>(delta) * i);
    }
  };
  output.dtype == DType::kInt32 ? fill(output.as<int32_t>()) : fill(output.as<int64_t>());
}

Implementation ImplementationOf(const schema::Integer& integer) {
  using enum schema::Integer::Kind;
  switch (integer.kind) {
    case kAdd:
      return Binary<Wrapping<std::plus<>>>();
    case kSub:
      return Binary<Wrapping<std::minus<>>>();
    case kMul:
      return Binary<Wrapping<std::multiplies<>>>();
    case kFloorDiv:
      return Binary<FloorDiv>();
    case kFloorMod:
      return Binary<FloorMod>();
    case kMaximum:
    case kLogicalOr:
      return Binary<Extreme<std::greater<>>>();
    case kMinimum:
    case kLogicalAnd:
      return Binary<Extreme<std::less<>>>();
    case kLess:
      return Binary<Test<std::less<>>>();
    case kLessEqual:
      return Binary<Test<std::less_equal<>>>();
    case kGreater:
      return Binary<Test<std::greater<>>>();
    case kGreaterEqual:
      return Binary<Test<std::greater_equal<>>>();
    case kEqual:
      return Binary<Test<std::equal_to<>>>();
    case kNotEqual:
      return Binary<Test<std::not_equal_to<>>>();
    case kBitwiseAnd:
      return Binary<Wrapping<std::bit_and<>>>();
    case kBitwiseOr:
      return Binary<Wrapping<std::bit_or<>>>();
    case kBitwiseXor:
      return Binary<Wrapping<std::bit_xor<>>>();
    case kLeftShift:
      return Binary<Shift<true>>();
    case kRightShift:
      return Binary<Shift<false>>();
    case kLogicalNot:
      return {LogicalNot};
    case kSelect:
      return {Choose};
    case kRange:
      return {Count};
  }
  Reject("The program has an unknown integer operation");
}

}  // namespace

Operator Make(const schema::Integer& integer) { return ImplementationOf(integer).run; }
Preparer MakePreparer(const schema::Integer& integer) { return ImplementationOf(integer).prepare; }

}  // namespace zentf::steps
