#include "engine/schema/verify.h"

#include <algorithm>
#include <type_traits>

#include "engine/base/error.h"

namespace zentf::schema {
namespace {

// Far more than any module has. It keeps their numbers from overflowing.
constexpr int64_t kMaxValues = 1 << 24;

template <typename... Parts>
void Expect(bool condition, const Parts&... fault) {
  Require(condition, "The program is malformed: ", fault...);
}

void ExpectBelow(const std::vector<int32_t>& indices, int64_t end, const char* fault) {
  for (const int32_t index : indices) Expect(index >= 0 && index < end, fault);
}

void VerifyProgram(const Program& program, bool nested);

void VerifyFormula(const Formula& formula) {
  Expect(formula.size() <= kMaxFormulaLength, "a formula is too long");
  for (int64_t i = 0; i < std::ssize(formula); ++i) {
    for (const Operand& operand : formula[i].operands) {
      Expect(operand.index >= 0 &&
                 operand.index < (operand.kind == Operand::Kind::kResult ? i : kMaxValues),
             "a formula reads a value that it does not have");
    }
  }
}

template <typename T>
void VerifyFields(const T& value) {
  if constexpr (std::is_same_v<T, Program>) {
    VerifyProgram(value, true);
  } else if constexpr (std::is_enum_v<T>) {
    Expect(!NameOf(value).empty(), "it has an unknown kind, type or opcode");
  } else if constexpr (HasFields<T>) {
    std::apply([](const auto&... fields) { (VerifyFields(fields), ...); }, value.Fields());
    if constexpr (requires { value.IsSound(); }) {
      Expect(value.IsSound(), "these fields do not fit: ", T::kFieldNames);
    }
  } else if constexpr (!std::is_scalar_v<T>) {
    for (const auto& element : value) VerifyFields(element);
    if constexpr (std::is_same_v<T, Formula>) VerifyFormula(value);
  }
}

void VerifyProgram(const Program& program, bool nested) {
  int64_t values = program.inputs;
  Expect(values >= 0 && values < kMaxValues, "it has too many values");
  for (const Step& step : program.steps) {
    std::visit([](const auto& operation) { VerifyFields(operation); }, step.operation);
    const Traits traits = TraitsOf(step.operation);
    Expect(traits.inputs.Admits(std::ssize(step.inputs)) && traits.outputs.Admits(step.outputs),
           step.name, " has the wrong number of inputs or outputs");
    ExpectBelow(step.inputs, values, "it reads a value that does not exist");
    if (std::holds_alternative<Weights>(step.operation)) {
      Expect(!nested, "its weights are not among its inputs");
      ExpectBelow(step.inputs, program.inputs, "its weights are not among its inputs");
    }
    values += step.outputs;
    Expect(values < kMaxValues, "it has too many values");
  }
  ExpectBelow(program.results, values, "it returns a value that does not exist");
  ExpectBelow(program.batching.inputs, program.inputs, "its batch is not among its inputs");
}

}  // namespace

void Verify(const Program& program) { VerifyProgram(program, false); }

void Verify(const Module& module) {
  Expect(!module.versions.empty(), "it is empty");
  const Program& first = module.versions[0].program;
  const auto verify_measure = [&](const Measure& measure) {
    Expect(measure.input >= 0 && measure.input < first.inputs && measure.index >= 0,
           "it assumes something of an input that it does not have");
  };
  for (const auto& [assumptions, program] : module.versions) {
    Verify(program);
    Expect(program.inputs == first.inputs && program.outputs() == first.outputs(),
           "its versions do not fit each other");
    VerifyFields(assumptions);
    for (const Assumption& assumption : assumptions) {
      verify_measure(assumption.measure);
      std::for_each(assumption.terms.begin(), assumption.terms.end(), verify_measure);
    }
  }
  ExpectBelow(module.views, first.outputs(), "a view is not among its results");
  Expect(module.inputs.empty() || std::ssize(module.inputs) == first.inputs,
         "it describes the wrong number of inputs");
  for (const Input& input : module.inputs)
    ExpectBelow(input.order, std::ssize(input.order), "an input's order names no axis");
  for (const State& state : module.states) {
    ExpectBelow({state.input}, first.inputs, "a state is not among its inputs");
    ExpectBelow({state.result}, first.outputs(), "a state is not among its results");
  }
}

}  // namespace zentf::schema
