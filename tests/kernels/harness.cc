#include "tests/kernels/harness.h"

#include <sys/mman.h>

#include <algorithm>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/settings.h"
#include "engine/compute/weights/packed_forms.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"
#include "engine/runtime/forecast.h"
#include "engine/schema/verify.h"
#include "engine/steps/operator.h"
#include "tests/cpp/machines.h"
#include "tests/kernels/guarded_memory.h"

namespace zentf::avx512_simde {
extern const microkernels::Kernels kKernels;
}
namespace zentf::avx512_bf16_simde {
extern const microkernels::Kernels kKernels;
}

namespace zentf::test {
namespace {

struct Way {
  int threads;
  Placement placement;
  bool packed;
  bool guarded = true;  // Or else with the pools that the plugin uses.
};

constexpr Way kWays[] = {
    {1, Placement::kBeforeGuard, false}, {1, Placement::kBeforeGuard, true},
    {2, Placement::kAfterGuard, true},   {3, Placement::kWritable, false},
    {8, Placement::kBeforeGuard, true},  {2, Placement::kWritable, true, false},
};

template <typename T>
void Fill(void* data, const Array& array) {
  for (int64_t i = 0; i < array.size(); ++i) static_cast<T*>(data)[i] = array[i].value;
}

std::string Describe(const schema::Operation& operation, const std::vector<Array>& inputs) {
  std::string text = schema::OpName(operation);
  for (const Array& input : inputs) text += StrCat(" ", input.shape);
  return text;
}

Array RandomInput(Dims shape) {
  for (int64_t& dim : shape) dim = Coin() ? dim : 1;
  while (!shape.empty() && Between(0, 2) == 0) shape.erase(0);
  if (Between(0, 19) == 0) shape.insert(0, 1);
  const auto narrow = OneOf(
      {DType::kBFloat16, DType::kHalf, DType::kBool, DType::kInt8, DType::kInt32, DType::kInt64});
  return Uniform(shape, -3, 3).As(Between(0, 5) == 0 ? narrow : DType::kFloat);
}

}  // namespace

std::vector<BackEnd> BackEnds() {
  std::vector<BackEnd> all;
  for (int isa = 0; isa <= static_cast<int>(GetCpu().isa); ++isa)
    all.push_back({kIsaNames[isa], &microkernels::KernelsFor(static_cast<Isa>(isa))});
#ifndef ZENTF_WITHOUT_SIMDE
  all.push_back({"avx512_through_SIMDe", &avx512_simde::kKernels});
  all.push_back({"avx512_bf16_through_SIMDe", &avx512_bf16_simde::kKernels});
#endif
  return all;
}

Using::Using(const microkernels::Kernels& kernels) {
  microkernels::UseKernels(kernels);
  UseCaches(32 << 10, kernels.lanes == 16 ? 1 << 20 : 512 << 10);
}

Using::~Using() {
  microkernels::UseKernels(microkernels::KernelsFor(ActiveIsa()));
  UseCaches(own_.l1_bytes, own_.l2_bytes);
}

void ForEachBackEnd(FunctionRef<void()> test) {
  for (const auto& [name, kernels] : BackEnds()) {
    if (testing::Test::HasFailure()) break;
    SCOPED_TRACE(name);
    const Using chosen(*kernels);
    test();
  }
}

void ForEachIntegerBackEnd(FunctionRef<void()> test) {
  if (GetCpu().vnni) {
    SCOPED_TRACE("avx512 without VNNI");
    microkernels::UseKernels(microkernels::KernelsFor(Isa::kAvx512, false));
    test();
  }
  ForEachBackEnd(test);
}

void ForEachIntegerBackEndGuarded(FunctionRef<void(const Context&)> test) {
  const GuardedAllocations guards;
  const int threads = OneOf({1, 3});
  ForEachIntegerBackEnd([&] { test(Caller(threads).context()); });
}

void ForEachBackEndAndBudget(FunctionRef<void(const Context&)> test) {
  const GuardedAllocations guards;
  ForEachBackEnd([&] {
    for (const int threads : {1, 2, 3, 8}) {
      SCOPED_TRACE(StrCat(threads, " threads"));
      test(Caller(threads).context());
    }
  });
}

steps::Tensor Place(const Array& array, Placement placement) {
  const size_t bytes = array.size() * SizeOf(array.dtype);
  const GuardedPages pages(bytes);
  void* data = placement == Placement::kAfterGuard ? pages.begin : pages.end - bytes;
  if (array.dtype == DType::kFloat) Fill<float>(data, array);
  if (array.dtype == DType::kInt32) Fill<int32_t>(data, array);
  if (array.dtype == DType::kInt64) Fill<int64_t>(data, array);
  if (array.dtype == DType::kBool) Fill<bool>(data, array);
  if (array.dtype == DType::kInt8) Fill<int8_t>(data, array);
  if (array.dtype == DType::kUInt8) Fill<uint8_t>(data, array);
  for (int64_t i = 0; array.dtype == DType::kHalf && i < array.size(); ++i) {
    static_cast<Half*>(data)[i] = Half::From(array[i].value);
  }
  for (int64_t i = 0; array.dtype == DType::kBFloat16 && i < array.size(); ++i) {
    static_cast<BFloat16*>(data)[i] = BFloat16::From(array[i].value);
  }
  if (placement == Placement::kWritable) return {array.dtype, array.shape, data, pages.owner, true};
  const auto protect = [pages](int access) {
    mprotect(pages.begin, pages.end - pages.begin, access);
  };
  protect(PROT_READ);
  const std::shared_ptr<void> owner(data, [protect](void*) { protect(PROT_READ | PROT_WRITE); });
  return {array.dtype, array.shape, data, owner};
}

steps::Tensor MarkAsWeight(steps::Tensor tensor, bool cached) {
  const auto forms = std::make_shared<compute::PackedForms>(cached);
  tensor = std::move(tensor).WithForms(forms.get());
  tensor.owner = {tensor.data, [forms, owner = tensor.owner](void*) {}};
  tensor.ours = false;
  return tensor;
}

std::string DeterministicBytes(const schema::Operation& operation, const std::vector<Array>& inputs,
                               size_t outputs, int threads, bool cached) {
  std::vector<steps::Tensor> tensors, results(outputs);
  for (const Array& input : inputs)
    tensors.push_back(input.weight ? MarkAsWeight(Place(input), cached) : Place(input));
  executor::MakeOperator(operation)(Caller(threads, true).context(), tensors, results);
  std::string bytes;
  for (const steps::Tensor& result : results) {
    if (result.dtype != DType::kFloat) {
      bytes.append(result.as<char>(), result.size() * SizeOf(result.dtype));
      continue;
    }
    // Which NaN it is does not matter.
    for (const float value : std::span(result.as<float>(), result.size())) {
      const auto each = std::bit_cast<std::array<char, 4>>(std::isnan(value) ? NAN : value);
      bytes.append(each.data(), each.size());
    }
  }
  return bytes;
}

testing::AssertionResult Matches(const steps::Tensor& actual, const Array& expected) {
  const bool exact = IsIntegral(expected.dtype) || expected.dtype == DType::kBool;
  const DType dtype = exact ? expected.dtype : DType::kFloat;
  if (actual.dtype != dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure()
           << StrCat(NameOf(actual.dtype), actual.shape, ", not ", NameOf(dtype), expected.shape);
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    const float value = dtype == DType::kFloat   ? actual.as<float>()[i]
                        : dtype == DType::kBool  ? static_cast<float>(actual.as<bool>()[i])
                        : dtype == DType::kInt32 ? static_cast<float>(actual.as<int32_t>()[i])
                                                 : static_cast<float>(actual.as<int64_t>()[i]);
    if (expected[i].Admits(value)) continue;
    return testing::AssertionFailure()
           << StrCat("element ", i, " of ", actual.shape, " is ") << value << ", not "
           << expected[i].value << " within " << expected[i].error;
  }
  return testing::AssertionSuccess();
}

void Check(const schema::Operation& operation, const std::vector<Array>& inputs,
           const std::vector<Array>& expected) {
  if (testing::Test::HasFailure()) return;
  SCOPED_TRACE(Describe(operation, inputs));
  schema::Step step = {"step", operation, std::vector<int32_t>(inputs.size()),
                       static_cast<int32_t>(expected.size())};
  ASSERT_NO_THROW(schema::Verify(schema::Program{1, {step}, {}}));
  EXPECT_TRUE(DeterministicBytes(operation, inputs, expected.size(), 1, true) ==
              DeterministicBytes(operation, inputs, expected.size(), 7, false));
  const steps::Operator run = executor::MakeOperator(operation);
  for (const Way& way : kWays) {
    SCOPED_TRACE(StrCat(way.threads, " threads, ", way.packed ? "packed" : "unpacked"));
    std::optional<GuardedAllocations> guards;
    if (way.guarded) guards.emplace();
    std::vector<steps::Tensor> placed;
    for (const Array& input : inputs) placed.push_back(Place(input, way.placement));
    ForEachBackEnd([&] {
      const Caller caller(way.threads);
      std::vector<steps::Tensor> tensors = placed;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (way.placement == Placement::kWritable) tensors[i] = Place(inputs[i], way.placement);
        if (way.packed && inputs[i].weight) tensors[i] = MarkAsWeight(tensors[i]);
      }
      std::vector<steps::Tensor> outputs(expected.size());
      run(caller.context(), tensors, outputs);
      for (size_t i = 0; i < outputs.size(); ++i) ASSERT_TRUE(Matches(outputs[i], expected[i]));
    });
  }
}

int WidestLaunch(const Seating& seating, FunctionRef<void(const Context&)> run) {
  StartRehearsal(seating);
  {
    const Caller caller(1);
    run(caller.context());
    caller.context().forecast()->EndStep("all", 0);
  }
  return EndRehearsal().steps().back().threads;
}

void CheckOnManyCores(const schema::Operation& operation, const std::vector<Array>& inputs,
                      const std::vector<Array>& expected, int least_threads) {
  SCOPED_TRACE(Describe(operation, inputs));
  EXPECT_TRUE(DeterministicBytes(operation, inputs, expected.size(), 1, true) ==
              DeterministicBytes(operation, inputs, expected.size(), 64, true));
  const Seating seating = Machine(8, 8);
  const GuardedAllocations guards;
  ForEachBackEnd([&] {
    for (const bool packed : {false, true}) {
      std::vector<steps::Tensor> placed;
      for (const Array& input : inputs)
        placed.push_back(packed && input.weight ? MarkAsWeight(Place(input)) : Place(input));
      const auto run = [&](const Context& context) {
        std::vector<steps::Tensor> tensors = placed, outputs(expected.size());
        executor::MakeOperator(operation)(context, tensors, outputs);
        for (size_t i = 0; i < outputs.size(); ++i) ASSERT_TRUE(Matches(outputs[i], expected[i]));
      };
      run(Caller(seating).context());
      if (packed) {
        EXPECT_GE(WidestLaunch(seating, run), least_threads);
      }
    }
  });
}

void CheckFailedAllocations(const schema::Operation& operation, const std::vector<Array>& inputs,
                            const Array& expected) {
  SCOPED_TRACE(Describe(operation, inputs));
  const steps::Operator run = executor::MakeOperator(operation);
  const Caller caller(3);
  for (int allowed = 0, failures = 0; allowed == failures; ++allowed) {
    std::vector<steps::Tensor> placed;
    for (const Array& input : inputs)
      placed.push_back(input.weight ? MarkAsWeight(Place(input)) : Place(input));
    const auto call = [&] {
      std::vector<steps::Tensor> tensors = placed, outputs(1);
      run(caller.context(), tensors, outputs);
      EXPECT_TRUE(Matches(outputs[0], expected));
    };
    const GuardedAllocations guards(allowed);
    try {
      call();
      EXPECT_GT(failures, 0);
    } catch (const std::bad_alloc&) {
      ++failures;
      call();
    }
  }
  EXPECT_EQ(GuardedAllocations::live(), 0);
}

void CheckRejects(const schema::Operation& operation, const std::vector<Array>& inputs,
                  const std::vector<std::string>& parts) {
  SCOPED_TRACE(Describe(operation, inputs));
  std::vector<steps::Tensor> tensors,
      outputs(std::max<int64_t>(1, TraitsOf(operation).outputs.least));
  for (const Array& input : inputs) tensors.push_back(Place(input));
  try {
    const Caller caller(3);
    executor::MakeOperator(operation)(caller.context(), tensors, outputs);
    ADD_FAILURE() << "the inputs were accepted";
  } catch (const InvalidArgument& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) EXPECT_NE(message.find(part), message.npos) << message;
  }
}

Tail& Tail::Then(Opcode opcode, Operand second, Operand third) {
  formula.push_back({opcode, {Last(), second, third}});
  return *this;
}

Operand Tail::Read(const Array& input) {
  inputs.push_back(input);
  return Operand::Input(inputs.size());
}

Operand Tail::Last() const {
  return formula.empty() ? Operand::Input(0) : Operand::Result(formula.size() - 1);
}

std::vector<Array> Tail::Following(std::vector<Array> first) const {
  first.insert(first.end(), inputs.begin(), inputs.end());
  return first;
}

Tail UsualTail(const Dims& shape) {
  Tail tail;
  if (Between(0, 3) == 0) tail.Then(Opcode::kMul, Integers({shape.back()}));
  if (Coin()) tail.Then(Opcode::kBiasAdd, Integers({shape.back()}));
  if (Between(0, 2) == 0) tail.Then(Opcode::kAdd, Integers(shape));
  if (Between(0, 3) == 0) tail.Then(Opcode::kRelu);
  if (Between(0, 3) == 0) tail.Then(Opcode::kLeakyRelu, 2).Then(Opcode::kSub, Integers(shape));
  return tail;
}

Tail RandomTail(const Dims& shape) {
  Tail tail;
  Dims reach = shape;
  for (int64_t& dim : reach) dim = dim == 1 && Between(0, 7) == 0 ? 3 : dim;
  const auto operand = [&] {
    const int64_t kind = Between(0, 5);
    if (kind == 0) return Operand::Constant(OneOf({-2.0F, -0.25F, 0.0F, 0.7F, 1.0F, 6.0F}));
    if (kind == 1) return Operand::Input(Between(0, tail.inputs.size()));
    if (kind == 2 && !tail.formula.empty()) {
      return Operand::Result(Between(0, tail.formula.size() - 1));
    }
    return tail.Read(kind == 3 ? Uniform(shape) : RandomInput(reach));
  };
  for (int64_t left = OneOf({1, 2, 3, 4, 6, 10, kMaxFormulaLength}); left > 0; --left) {
    // Half are those that an epilogue may do in registers.
    auto opcode = Coin() ? static_cast<Opcode>(Between(0, std::size(kOpcodes) - 1))
                         : OneOf({Opcode::kAdd, Opcode::kAdd, Opcode::kSub, Opcode::kMul,
                                  Opcode::kMul, Opcode::kMax, Opcode::kMin, Opcode::kRelu6});
    if (ChecksShapes(opcode)) opcode = Opcode::kAdd;
    Instruction instruction = {opcode, {tail.Last()}};
    for (int i = 1; i < OperandCount(opcode); ++i) instruction.operands[i] = operand();
    std::swap(instruction.operands[0], instruction.operands[Between(0, OperandCount(opcode) - 1)]);
    tail.formula.push_back(instruction);
  }
  return tail;
}

}  // namespace zentf::test
