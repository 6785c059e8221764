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

#include "engine/base/refusal.h"
#include "engine/ir/builder.h"
#include "tensorflow_plugin/lowering/branches.h"
#include "tensorflow_plugin/lowering/facts.h"
#include "tensorflow_plugin/lowering/iteration.h"

namespace zentf::lowering {

// Where an input of the function comes from.
struct InputSource {
  enum class Kind : uint8_t {
    kTensor,    // The port itself.
    kRead,      // A new read of the variable whose handle is at the port.
    kTable,     // The same, for a variable that must not be copied when it is read.
    kConstant,  // A copy of the Const, outside the loop that it is in.
  };
  Kind kind = Kind::kTensor;
  graphdef::Port port;
  auto operator<=>(const InputSource&) const = default;
};

ir::Type TypeFrom(const graphdef::Declaration& declaration);

// How much is taken on trust of what a graph declares about a region's inputs.
enum class Trust : uint8_t { kNothing, kRanks, kSizesOfWeights, kEverything };

ir::Type Trusted(ir::Type type, Trust trust, bool weight);

// A variable that a graph writes to. In a region it can only be a loop's seed.
struct WrittenVariable {
  graphdef::Port handle;
  ir::Value value;          // At the point that lowering has reached.
  ir::Value reserved = {};  // Of a seed: the most that the loops so far can add to it.
};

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
  // All of a graph that stands alone, with the branches, assertions and assignments at its top
  // level.
  void LowerAll();
  // Its outputs will be imported from now on.
  void Forget(int node) { lowered_.erase(node); }

  ir::Value ValueOf(graphdef::Port port);
  const std::map<InputSource, ir::Value>& sources() const { return sources_; }

  // What the graph does besides giving results.
  struct Effects {
    std::vector<WrittenVariable> written;
    ir::Value assertions;  // It only has to be computed. Null if there are none.
  };
  Effects TakeEffects();

  // For the stock ops.
  const Facts& facts() const { return facts_; }
  Trust trust() const { return trust_; }
  // Whether constants, handles and the reads of variables are ours. Otherwise TensorFlow has them.
  bool has_variables() const { return in_loop() || facts_.stands_alone(); }
  void NeedFeature(Feature feature) const {
    Need(Enabled(feature) || facts_.stands_alone(), Code::kDisabled, "ZENTF_DISABLE turns it off");
  }
  ir::Value Read(ir::Value handle, DType dtype, InputSource::Kind kind);

  // The inputs of each SpaceToBatchND, by its result.
  std::map<ir::Value, ir::Values>& space_to_batch() { return space_to_batch_; }

 private:
  struct Loop;

  bool in_loop() const { return builder_.scope()->depth > 0; }
  void LowerNode(int id);
  ir::Values DispatchWithRanks(int id, ir::Values inputs);
  ir::Values Dispatch(int id, ir::Values inputs);
  ir::Value InputFor(InputSource source, const graphdef::Declaration& declaration);
  void LowerLoop(int frame);
  void ShareVariablesWithHost(const Loop& loop, const Iteration& iteration, int first_seed);
  ir::Values LowerIteration(Loop& loop);
  // `is_loops_merge` tells the Merges of the enclosing loop from those of its branches.
  void LowerWithBranches(std::vector<graphdef::Unit> units, Branches& branches,
                         FunctionRef<bool(const graphdef::StockNode&)> is_loops_merge,
                         FunctionRef<void(graphdef::Unit)> lower);
  void LowerInBranches(Branches& branches, graphdef::Unit unit);
  void LowerInIteration(Loop& loop, Branches& branches, graphdef::Unit unit);

  // Gives the variables that the loop writes.
  std::vector<int> CarrySeeds(int frame);
  void ReserveSeeds(WrittenVariable& seed, const Iteration& iteration, int port);
  void LowerAssignment(int id);
  void LowerAssertion(int id);

  const Facts& facts_;
  ir::Builder& builder_;
  Trust trust_;
  Import import_;
  std::string_view device_;
  std::unordered_map<int, ir::Values> lowered_;
  std::map<InputSource, ir::Value> sources_;
  std::map<ir::Value, graphdef::Port> handles_;
  std::map<int, WrittenVariable> written_;  // By the nodes that the variables come from.
  std::vector<int> carried_;                // The variables that the present outermost loop writes.
  Checks checks_;
  std::set<int> exposed_;  // See Expose.
  Lowering* ranked_ = nullptr;
  std::map<ir::Value, ir::Values> space_to_batch_;
};

}  // namespace zentf::lowering
