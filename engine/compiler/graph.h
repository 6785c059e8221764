#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "engine/base/precision.h"
#include "engine/ir/builder.h"
#include "engine/schema/module.h"

namespace zentf::compiler {

struct Options {
  // What the environment asks for. Nothing below a Graph reads those settings itself.
  static Options FromEnvironment();
  static Options FromEnvironment(const Precision& precision, bool optimise);

  Precision precision;
  uint32_t disabled = 0;  // One bit for each Feature.
  // Without it the program does just what was added, node by node, so its errors name those nodes.
  bool optimise = true;
  double byte_speed_up = 4;  // Of products over float32, on the CPU that will run the program.
};

// What a front end builds. It is an ir::Builder, so that class's shorthands and the layers in
// compose/ work on it, with the inputs and the outputs that a Model will have.
class Graph : public ir::Builder {
 public:
  // A fixed size, or the name of one that each call chooses. All sizes of one name must be equal.
  using Size = std::variant<int64_t, std::string>;

  struct Parameter {
    ir::Value value;
    ir::Axes order = {};
  };
  struct Assignment {
    ir::Value state;
    ir::Value next;
  };

  explicit Graph(const Options& options = Options::FromEnvironment());

  // These three add the next input of the model. `order` lists the axes as they usually lie in
  // memory, the outermost first: {0, 2, 3, 1} for a channels-last image whose shape is NCHW. A call
  // may bring any strides, but only these cost no copy.
  ir::Value Input(DType dtype, const std::vector<Size>& sizes, const ir::Axes& order = {});
  // What depends on weights alone is computed once, for as long as their keys stay the same.
  ir::Value Weight(DType dtype, const std::vector<Size>& sizes, const ir::Axes& order = {});
  // The caller's memory, which each call updates; see Assign.
  ir::Value State(DType dtype, const std::vector<Size>& sizes) { return Input(dtype, sizes); }
  // The same for a value from Function::AddInput, whose type may say more than sizes can.
  void AddParameter(ir::Value input) { parameters_.push_back({input}); }

  // For the nodes that are added from now on, in errors and profiles.
  void SetName(std::string_view name) { SetContext(names_.emplace_back(name), scope()); }

  // Of an input that has been added.
  ir::Dim SizeNamed(const std::string& name) const;

  // Takes only operations that are not fused, and gives layers the graph's precision. A layer
  // that comes with `bfloat16` or `integers`, as the model asks for that, keeps it. The other
  // outputs of the new node are value.node->output(port). Throws Refusal.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the rules add anything.
  ir::Value Add(schema::Operation operation, ir::Values inputs, int outputs = 1);

  void Output(ir::Value value) { outputs_.push_back(value); }
  // At the end of each call, `state` takes the value `next`.
  void Assign(ir::Value state, ir::Value next) { assignments_.push_back({state, next}); }

  const Options& options() const { return options_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const ir::Values& outputs() const { return outputs_; }
  const std::vector<Assignment>& assignments() const { return assignments_; }

 private:
  ir::Value Declare(DType dtype, const std::vector<Size>& sizes, const ir::Axes& order,
                    ir::Origin origin);

  const Options options_;
  std::deque<std::string> names_;
  std::map<std::string, ir::Dim> named_sizes_;
  std::vector<Parameter> parameters_;
  ir::Values outputs_;
  std::vector<Assignment> assignments_;
};

}  // namespace zentf::compiler
