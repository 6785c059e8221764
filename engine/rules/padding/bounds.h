// Bounds on the rows that are not computed, as scalars in the function itself.
//
// A norm over D features gives a row of length at most sqrt(D), whatever it is given. A product
// then gives elements of at most that length times the length of the weights' longest column, and
// so on up to the next norm. So nearly every bound depends on weights alone, and is cached with
// them. A NaN or an infinity in a weight or an input makes the bounds after it infinite.
#pragma once

#include <map>

#include "engine/ir/builder.h"

namespace zentf::rules {

// Whether the result of an elementwise node is bounded if its operands are.
bool CanBoundFormula(const ir::Node& node);

class Bounds {
 public:
  explicit Bounds(ir::Builder& builder) : builder_(builder), peak_(builder.Scalar(0)) {}

  // For a node that ReadingsOf accepts, after all such nodes that it reads.
  void Follow(ir::Node& node);

  // On the absolute values of its elements. A value whose node has not been followed is measured.
  ir::Value Of(ir::Value value);

  // The largest of these values' bounds, and of those before them whose size a later one no longer
  // shows, as that of a norm's input.
  ir::Value PeakOf(const ir::Values& values);

 private:
  struct Bound {
    ir::Value elements;
    ir::Value length = {};  // Along the last axis. Null if the elements' bound tells as much.
    // The peak of all the nodes up to the value's own. Null if the value was measured instead.
    ir::Value peak = {};
  };

  Bound OfNode(ir::Node& node);
  Bound OfFormula(ir::Node& node);
  ir::Value LengthOf(ir::Value value, const ir::Dim& features);
  ir::Value LongestColumnOf(ir::Value weights, bool transposed, const ir::Dim& depth);
  ir::Value Measure(ir::Value value, schema::Magnitude::Of of);
  Bound Saturating(ir::Value input, float most);

  ir::Value Larger(ir::Value a, ir::Value b) { return builder_.Apply(Opcode::kMax, {a, b}); }
  ir::Value Plus(ir::Value a, ir::Value b) { return builder_.Apply(Opcode::kAdd, {a, b}); }
  ir::Value Times(ir::Value a, ir::Value b) { return builder_.Apply(Opcode::kMul, {a, b}); }
  ir::Value Times(ir::Value a, double factor) {
    return Times(a, builder_.Scalar(static_cast<float>(factor)));
  }

  ir::Builder& builder_;
  std::map<ir::Value, Bound> bounds_;
  ir::Value peak_;
};

}  // namespace zentf::rules
