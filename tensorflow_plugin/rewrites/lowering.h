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

#include "tensorflow_plugin/graph/builder.h"
#include "tensorflow_plugin/rewrites/facts.h"

namespace zentf::rewrites {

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
  graph::Port port;
  auto operator<=>(const Source&) const = default;
};

graph::Type TypeFrom(const graph::Declaration& declaration);

class Lowering {
 public:
  // Adds an input to the function, for a port whose node has not been lowered.
  using Import = std::function<graph::Value(graph::Port, graph::Origin)>;

  Lowering(const Facts& facts, graph::Builder& builder, Import import)
      : facts_(facts), builder_(builder), import_(std::move(import)) {}

  // Throws Refusal.
  void Lower(graph::Unit unit);
  // Its outputs will be imported from now on.
  void Forget(int node) { lowered_.erase(node); }

  graph::Value ValueOf(graph::Port port);
  const std::map<Source, graph::Value>& sources() const { return sources_; }

  // For the translations.
  const Facts& facts() const { return facts_; }
  bool in_loop() const { return builder_.scope()->depth > 0; }
  graph::Value Read(graph::Value handle, DType dtype, Source::Kind kind);

  // Arithmetic on bfloat16 is done in float32, and rounded only where the result leaves us.
  graph::Value Widen(graph::Value value);
  // A rounding that the user `asked` for shows if the value is cast straight back.
  graph::Value Narrow(graph::Value value, bool asked);
  bool RoundingWasAsked(graph::Value value) const { return asked_.contains(value); }

  // The inputs of each SpaceToBatchND, by its result.
  std::map<graph::Value, graph::Values>& space_to_batch() { return space_to_batch_; }

 private:
  struct Loop;

  void LowerNode(int id);
  graph::Values Translate(int id, graph::Values inputs);
  graph::Value InputFor(Source source, const graph::Declaration& declaration);
  void LowerLoop(int frame);
  void LowerIteration(Loop& loop);

  const Facts& facts_;
  graph::Builder& builder_;
  Import import_;
  std::string_view device_;
  std::unordered_map<int, graph::Values> lowered_;
  std::map<Source, graph::Value> sources_;
  std::map<graph::Value, graph::Port> handles_;
  std::set<graph::Value> asked_;
  std::map<graph::Value, graph::Values> space_to_batch_;
};

}  // namespace zentf::rewrites
