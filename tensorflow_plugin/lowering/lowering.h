// Brings stock nodes into a Function, as the few primitive operations that the rules know. What
// can be lowered is what we can run: there is no second list of conditions.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tensorflow_plugin/ir/builder.h"
#include "tensorflow_plugin/lowering/branches.h"
#include "tensorflow_plugin/lowering/facts.h"

namespace zentf::lowering {

// Thrown for what must stay with TensorFlow.
struct Refusal : std::exception {
  explicit Refusal(std::string why) : reason(std::move(why)) {}
  const char* what() const noexcept override { return reason.c_str(); }

  std::string reason;
  int node = -1;  // The one that could not be lowered, if one is to blame.
};

inline void Need(bool condition, std::string_view otherwise) {
  if (!condition) throw Refusal{std::string(otherwise)};
}

// Where an input of the function comes from.
struct Source {
  enum class Kind : uint8_t {
    kTensor,    // The port itself.
    kRead,      // A new read of the variable whose handle is at the port.
    kTable,     // The same, for a variable that must not be copied when it is read.
    kConstant,  // A copy of the Const, outside the loop that it is in.
  };
  Kind kind = Kind::kTensor;
  graphdef::Port port;
  auto operator<=>(const Source&) const = default;
};

ir::Type TypeFrom(const graphdef::Declaration& declaration);

// How much is taken on trust of what a graph declares about a region's inputs.
enum class Trust : uint8_t { kNothing, kRanks, kSizesOfWeights, kEverything };

ir::Type Trusted(ir::Type type, Trust trust, bool weight);

class Lowering {
 public:
  // Adds an input to the function, for a port whose node has not been lowered.
  using Import = std::function<ir::Value(graphdef::Port, ir::Origin)>;

  Lowering(const Facts& facts, ir::Builder& builder, Trust trust, Import import)
      : facts_(facts), builder_(builder), trust_(trust), import_(std::move(import)) {}

  // Throws Refusal.
  void Lower(graphdef::Unit unit);
  // Its outputs will be imported from now on.
  void Forget(int node) { lowered_.erase(node); }

  ir::Value ValueOf(graphdef::Port port);
  const std::map<Source, ir::Value>& sources() const { return sources_; }

  // What the loops do besides giving results. The first values are to be assigned to the variables
  // with these handles. One more, if there is one, only has to be computed.
  struct Effects {
    std::vector<graphdef::Port> handles;
    ir::Values values;
  };
  Effects TakeEffects();

  // For the stock ops.
  const Facts& facts() const { return facts_; }
  bool in_loop() const { return builder_.scope()->depth > 0; }
  ir::Value Read(ir::Value handle, DType dtype, Source::Kind kind);

  // Arithmetic on 16-bit floats is done in float32, and rounded only where the result leaves us.
  ir::Value Widen(ir::Value value);
  // A rounding that the user `asked` for shows if the value is cast straight back.
  ir::Value Narrow(ir::Value value, DType dtype, bool asked);
  bool RoundingWasAsked(ir::Value value) const { return asked_.contains(value); }

  // The inputs of each SpaceToBatchND, by its result.
  std::map<ir::Value, ir::Values>& space_to_batch() { return space_to_batch_; }

 private:
  struct Loop;

  struct Write {
    graphdef::Port handle;
    ir::Value value;  // The variable's, at the point that lowering has reached.
  };

  void LowerNode(int id);
  ir::Values Dispatch(int id, ir::Values inputs);
  ir::Value InputFor(Source source, const graphdef::Declaration& declaration);
  void LowerLoop(int frame);
  ir::Values LowerIteration(Loop& loop);
  void LowerInIteration(Loop& loop, Branches& branches, graphdef::Unit unit);

  // Gives the variables that the loop writes.
  std::vector<int> CarryVariables(int frame);
  void LowerAssignment(int id);
  void LowerAssertion(int id);

  const Facts& facts_;
  ir::Builder& builder_;
  Trust trust_;
  Import import_;
  std::string_view device_;
  std::unordered_map<int, ir::Values> lowered_;
  std::map<Source, ir::Value> sources_;
  std::map<ir::Value, graphdef::Port> handles_;
  std::map<int, Write> writes_;  // By the nodes that the variables come from.
  std::vector<int> carried_;     // The variables that the present outermost loop writes.
  Checks checks_;
  std::set<ir::Value> asked_;
  std::map<ir::Value, ir::Values> space_to_batch_;
};

}  // namespace zentf::lowering
