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

#include "engine/ir/builder.h"
#include "tensorflow_plugin/lowering/branches.h"
#include "tensorflow_plugin/lowering/facts.h"
#include "tensorflow_plugin/lowering/iteration.h"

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

  // Notes which of the nodes that are about to be lowered have values that can be seen exactly: as
  // one of the `results`, or through a cast. A 16-bit value of that kind is rounded for all of its
  // readers, so that they agree with what is seen.
  void Expose(const std::vector<int>& nodes, const std::vector<graphdef::Port>& results);
  // From now on, a node that cannot be lowered without the ranks of its inputs checks that they are
  // those that they have in `ranked`, which has lowered the same nodes.
  void TakeRanksFrom(Lowering& ranked) { ranked_ = &ranked; }

  // Throws Refusal.
  void Lower(graphdef::Unit unit);
  // Its outputs will be imported from now on.
  void Forget(int node) { lowered_.erase(node); }

  ir::Value ValueOf(graphdef::Port port);
  const std::map<Source, ir::Value>& sources() const { return sources_; }

  // What the loops do besides giving results.
  struct Effects {
    std::vector<graphdef::Port> seeds;  // The handles of the variables that they advance.
    ir::Values reserved;                // The most that they can add to each.
    // The last value of each seed. One more, if there is one, only has to be computed.
    ir::Values values;
  };
  Effects TakeEffects();

  // For the stock ops.
  const Facts& facts() const { return facts_; }
  Trust trust() const { return trust_; }
  bool in_loop() const { return builder_.scope()->depth > 0; }
  ir::Value Read(ir::Value handle, DType dtype, Source::Kind kind);

  // Arithmetic on 16-bit floats is done in float32, and rounded only where the result can be seen.
  ir::Value Widen(ir::Value value);
  ir::Value Narrow(ir::Value value, DType dtype);
  // As Widen, but with the value that the 16 bits hold.
  ir::Value WidenRounded(ir::Value value);

  // The inputs of each SpaceToBatchND, by its result.
  std::map<ir::Value, ir::Values>& space_to_batch() { return space_to_batch_; }

 private:
  struct Loop;

  // The two values are those at the point that lowering has reached.
  struct Seed {
    graphdef::Port handle;
    ir::Value value;
    ir::Value reserved;
  };

  void LowerNode(int id);
  ir::Values DispatchWithRanks(int id, ir::Values inputs);
  ir::Values Dispatch(int id, ir::Values inputs);
  ir::Value InputFor(Source source, const graphdef::Declaration& declaration);
  void LowerLoop(int frame);
  ir::Values LowerIteration(Loop& loop);
  void LowerInIteration(Loop& loop, Branches& branches, graphdef::Unit unit);

  // Gives the variables that the loop writes.
  std::vector<int> CarrySeeds(int frame);
  void ReserveSeeds(Seed& seed, const Iteration& iteration, int port);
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
  std::map<int, Seed> seeds_;  // By the nodes that the variables come from.
  std::vector<int> carried_;   // The variables that the present outermost loop writes.
  Checks checks_;
  std::set<int> exposed_;  // See Expose.
  Lowering* ranked_ = nullptr;
  std::map<ir::Value, ir::Values> space_to_batch_;
};

}  // namespace zentf::lowering
