// Shorthands for adding nodes to a function. Each gives the simplest form that it can see.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/ir/function.h"
#include "engine/ir/match.h"

namespace zentf::ir {

class Builder : public Function {
 public:
  Value Constant(const schema::Constant& constant);
  Value Scalar(float value, DType dtype = DType::kFloat);

  // Integers, computed from the tensors where their symbols originate. Reading the shape of a
  // tensor in between would keep it from being fused away.
  Value Integer(const Dim& value, DType dtype = DType::kInt64);
  Value Integers(const std::vector<Dim>& values, DType dtype = DType::kInt64);
  // A tensor in that form if all its elements are known, or else the tensor as it is.
  Value Canonical(Value value);

  Value Apply(Opcode opcode, Values operands);
  Value Apply(IntegerKind kind, Values operands) {
    return Add(schema::Integer{kind}, std::move(operands));
  }
  Value Apply(LayoutKind kind, Values inputs) {
    return Add(schema::Layout{kind}, std::move(inputs));
  }
  Value Cast(Value value, DType dtype);
  Value Range(const Dim& begin, const Dim& end, DType dtype);

  // `shape` must have as many elements as `value`.
  Value Reshape(Value value, const Shape& shape);
  Value BroadcastTo(Value value, const Shape& shape);
  Value Transpose(Value value, Axes axes);
  // If the rank of `value` is not known, the call fails unless it is this one.
  Value WithRank(Value value, int rank);

 private:
  Value Compute(const Dim& dim);
  Value Compute(const Symbol& symbol);

  std::map<std::tuple<DType, std::vector<int64_t>, std::string>, Value> constants_;
  std::map<Dim, Value> integers_;
  std::map<std::pair<DType, std::vector<Dim>>, Value> vectors_;
  std::map<Value, Node*> sizes_;
};

}  // namespace zentf::ir
