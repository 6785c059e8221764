#include "tests/cpp/soundness.h"

#include "tensorflow_plugin/graphdef/stock_graph.h"
#include "tensorflow_plugin/schema/program.h"

namespace zentf::test {
namespace {

void RequireSound(const Formula& formula) {
  Require(formula.size() <= kMaxFormulaLength, "A formula is too long");
  for (int i = 0; i < std::ssize(formula); ++i) {
    for (const Operand& operand : formula[i].operands) {
      Require(operand.index >= 0 && (operand.kind != Operand::Kind::kResult || operand.index < i),
              "A formula reads a result that it does not have yet");
    }
  }
}

void RequireSound(const schema::Window& window) {
  for (int axis = 0; axis < 2; ++axis) {
    Require(window.strides[axis] > 0 && window.dilations[axis] > 0, "A window does not move");
  }
  for (const int64_t pad : window.pads) Require(pad >= 0, "A window has negative padding");
}

void RequireSound(const schema::Program& program, size_t inputs, size_t outputs) {
  Require(static_cast<size_t>(program.inputs) == inputs && program.results.size() == outputs,
          "A program does not fit its caller");
  int32_t values = program.inputs;
  const auto require_made = [&](const std::vector<int32_t>& read) {
    for (const int32_t value : read) Require(value >= 0 && value < values, "A value is not made");
  };
  for (const schema::Step& step : program.steps) {
    require_made(step.inputs);
    values += step.outputs;
    const size_t given = step.inputs.size();
    const auto check = [&](const auto& operation) {
      if constexpr (requires { operation.epilogue; }) RequireSound(operation.epilogue);
      if constexpr (requires { operation.window; }) RequireSound(operation.window);
      if constexpr (requires { operation.recipe; })
        RequireSound(operation.recipe, given, step.outputs);
      if constexpr (requires { operation.formula; }) {
        RequireSound(operation.formula);
        Require(InputCount(operation.formula) <= std::ssize(step.inputs), "A formula lacks inputs");
      }
      if constexpr (requires { operation.body; }) {
        RequireSound(operation.condition, given, 1);
        RequireSound(operation.body, given, step.outputs);
      }
    };
    std::visit(check, step.operation);
  }
  require_made(program.results);
}

}  // namespace

void RequireSound(const lowering::Request& request, std::string_view rewritten) {
  // Reading it shows that names are unique and that every input exists.
  const graphdef::StockGraph before(request.graph), after(rewritten);
  Require(after.structured(), "The graph has a cycle, or an edge between loops");
  Require(after.other_fields() == before.other_fields(), "The graph's other fields changed");
  for (const std::string& name : request.preserved) {
    Require(before.Find(name) < 0 || after.Find(name) >= 0, "The node ", name, " is gone");
  }
  for (int id = 0; id < after.size(); ++id) {
    const graphdef::StockNode& node = after[id];
    if (node.op != schema::kRegionOp || before.Find(node.name) >= 0) continue;
    const schema::Program program = schema::Decode(node.String(schema::kProgramAttr));
    RequireSound(program, node.data_inputs, program.results.size());
    for (const graphdef::Use use : node.uses) {
      Require(use.index < std::ssize(program.results), "A region lacks an output that is read");
    }
  }
}

}  // namespace zentf::test
