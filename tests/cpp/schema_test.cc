// The encoding of a module, its verifier and its text.
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "engine/base/error.h"
#include "engine/schema/codec.h"
#include "engine/schema/print.h"

namespace zentf::test {
namespace {

using namespace std::string_literals;
using namespace schema;

Module NestedModule() {
  Conv conv;
  conv.window.pads = {1, 2, 3, 4};
  conv.prologue = {{Opcode::kMul, {Operand::Input(0), Operand::Constant(0.5F)}}};
  const Program body = {2, {{"conv \xff\0"s, conv, {0, 1}, 1}}, {2, 0}};
  const Program program = {2, {{"loop", Loop{{2, {}, {1}}, body}, {1, 0}, 2}}, {3}};
  const Assumption twice = {{Measure::Kind::kSize, 1, 0}, 0, 2, {{Measure::Kind::kSize, 0, 3}}};
  return {{{{twice}, program}}};
}

Program& ProgramOf(Module& module) { return module.versions[0].program; }
Step& InnerStep(Module& module) {
  return std::get<Loop>(ProgramOf(module).steps[0].operation).body.steps[0];
}
Conv& ConvOf(Module& module) { return std::get<Conv>(InnerStep(module).operation); }

TEST(RegionCodec, KeepsNestedPrograms) {
  const std::string bytes = Encode(NestedModule());
  Module module = Decode(bytes);
  EXPECT_EQ(Encode(module), bytes);
  EXPECT_EQ(InnerStep(module).name, "conv \xff\0"s);
  InnerStep(module).name = "conv";
  EXPECT_EQ(ToText(module.versions[0].assumptions.at(0)), "size(%1, 0) = 2 * size(%0, 3)");
  EXPECT_EQ(ToText(ProgramOf(module)), R"(%2, %3 = Loop{condition=(
  return %1
) body=(
  %2 = Conv{Ordinary window={pads=[1,2,3,4]} prologue=[Mul(x0, 0.5)]}(%0, %1)  # conv
  return %2, %0
)}(%1, %0)  # loop
return %3
)");
}

struct Anything {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <typename T, typename... Members>
constexpr size_t MemberCount() {
  if constexpr (requires { T{Members()..., Anything()}; }) {
    return MemberCount<T, Members..., Anything>();
  }
  return sizeof...(Members);
}

// A member that ZENTF_FIELDS leaves out would silently take its default in the kernel.
template <typename... Types>
void ExpectEveryMemberIsEncoded(const std::variant<Types...>& /*any*/) {
  const auto expect = [](auto value) {
    EXPECT_EQ(std::tuple_size_v<decltype(value.Fields())>, MemberCount<decltype(value)>())
        << value.kFieldNames;
  };
  (expect(Types()), ...);
}

TEST(RegionCodec, EncodesEveryMember) {
  ExpectEveryMemberIsEncoded(Operation());
  ExpectEveryMemberIsEncoded(std::variant<Window, Lookup, LayerWork, Batching, Program, Measure,
                                          Assumption, Version, Module, RowMask>());
}

TEST(RegionCodec, TheHashCoversOpsFieldsKindsAndOpcodes) {
  for (const char* line : {"\nPack axis:i64\n", "\nReduce.kind Sum=0 Mean=1 Max=2\n",
                           " Copy=0 Neg=1 ", " BFloat16=14"}) {
    EXPECT_NE(Description().find(line), std::string::npos) << line;
  }
}

TEST(RegionCodec, RejectsEveryCut) {
  const std::string bytes = Encode(NestedModule());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(Decode(bytes.substr(0, size)), InvalidArgument) << size;
  }
}

TEST(RegionCodec, RejectsAnotherVersionAnotherBuildAndAnUnknownOperation) {
  const std::string bytes = Encode(NestedModule());
  for (const size_t at : {sizeof(uint32_t), Header().size() - 1, bytes.find("loop") + 4}) {
    std::string changed = bytes;
    changed[at] ^= 0x70;
    EXPECT_THROW(Decode(changed), InvalidArgument) << at;
  }
}

TEST(RegionCodec, RejectsWhatTheKernelsRelyOn) {
  const std::function<void(Module&)> faults[] = {
      [](Module& module) { module.versions.clear(); },
      [](Module& module) { module.views = {1}; },
      [](Module& module) { module.versions[0].assumptions[0].terms[0].input = 2; },
      [](Module& module) { module.versions.push_back({{}, {3, {}, {0}}}); },
      [](Module& module) { ProgramOf(module).results = {4}; },
      [](Module& module) { ProgramOf(module).batching.inputs = {2}; },
      [](Module& module) { ProgramOf(module).steps[0].outputs = 3; },
      [](Module& module) { InnerStep(module).inputs = {0}; },
      [](Module& module) { InnerStep(module).inputs = {0, 2}; },
      [](Module& module) { InnerStep(module).operation = schema::Weights{{2, {}, {0}}}; },
      [](Module& module) { InnerStep(module).operation = ConvChain(); },
      [](Module& module) { ConvOf(module).window.strides[1] = 0; },
      [](Module& module) { ConvOf(module).kind = static_cast<Conv::Kind>(2); },
      [](Module& module) { ConvOf(module).prologue[0].opcode = static_cast<Opcode>(200); },
      [](Module& module) { ConvOf(module).prologue[0].operands[1] = Operand::Result(0); },
      [](Module& module) { ConvOf(module).prologue[0].operands[1] = Operand::Input(1); },
  };
  for (const auto& fault : faults) {
    Module module = NestedModule();
    fault(module);
    EXPECT_THROW(Decode(Encode(module)), InvalidArgument) << &fault - faults;
  }
}

}  // namespace
}  // namespace zentf::test
