// A dense layer on a one-hot or multi-hot encoding only adds up some rows of its weights.
#include <algorithm>

#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// A narrower encoding costs less as columns of the product than as a result of its own.
constexpr int64_t kLeastDepth = 64;

// Rows are often flattened after they are encoded.
Value TallyBehind(Builder& builder, Value part) {
  const Value tally = IsView(builder, *part.node) ? part.node->inputs[0] : part;
  const Dim depth = part->dim(-1);
  return As<schema::Tally>(tally) && tally->dim(-1) == depth && depth.offset >= kLeastDepth
             ? tally
             : Value();
}

Value Join(Builder& builder, Values parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  parts.push_back(builder.Integer(axis));
  return builder.Apply(LayoutKind::kConcat, parts);
}

Value LookUp(Builder& builder, Value tally, Value matrix, Shape shape) {
  Values inputs = tally.node->inputs;
  const Value magnitude = builder.Add(schema::Reduce{schema::Reduce::Kind::kMax, 0, 2},
                                      {builder.Apply(Opcode::kAbs, {matrix})});
  inputs.insert(inputs.end(), {matrix, magnitude});
  shape.back() = matrix->dim(1);
  return builder.Reshape(builder.Add(schema::TallyProduct{*As<schema::Tally>(tally)}, inputs),
                         shape);
}

// Through nested concatenations along the last axis.
void CollectColumns(Value value, int depth, Values& parts) {
  constexpr int kMostNesting = 4;
  const Values* joined = Match(value, LayoutKind::kConcat);
  if (!joined || depth == kMostNesting ||
      AxisOf(joined->back(), value->rank()) != value->rank() - 1)
    return parts.push_back(value);
  for (const Value part : std::span(*joined).first(joined->size() - 1))
    CollectColumns(part, depth + 1, parts);
}

}  // namespace

// MatMul(Concat(x, Tally(ids)), w) -> MatMul(x, w's first rows) + TallyProduct(ids, its other rows)
Value LookUpTallies(Builder& builder, Node& node) {
  const auto* matmul = As<schema::MatMul>(node);
  if (!matmul || matmul->transpose_a || matmul->transpose_b) return {};
  const Value x = node.inputs[0], weights = node.inputs[1];
  if (!IsFixed(weights) || weights->rank() != 2 || weights->dtype != DType::kFloat ||
      x->rank() < 2 || (matmul->matrices_only && x->rank() != 2) ||
      !Same(x->dim(-1), weights->dim(0))) {
    return {};
  }
  Values parts;
  CollectColumns(x, 0, parts);
  const auto is_regular = [&](Value part) {
    return part->rank() == x->rank() && part->dim(-1).is_constant();
  };
  if (!std::ranges::all_of(parts, is_regular) ||
      std::ranges::none_of(parts, [&](Value part) { return !!TallyBehind(builder, part); }))
    return {};

  Values terms, dense, dense_rows;
  int64_t first = 0;
  for (const Value part : parts) {
    const Value rows = builder.Apply(LayoutKind::kSlice, {weights, builder.Integers({first, 0}),
                                                          builder.Integers({part->dim(-1), -1})});
    first += part->dim(-1).offset;
    if (const Value tally = TallyBehind(builder, part)) {
      terms.push_back(LookUp(builder, tally, rows, *part->shape));
    } else {
      dense.push_back(part);
      dense_rows.push_back(rows);
    }
  }
  if (!dense.empty())
    terms.insert(terms.begin(),
                 builder.Add(*matmul, {Join(builder, dense, -1), Join(builder, dense_rows, 0)}));
  Value sum = terms[0];
  for (const Value term : std::span(terms).subspan(1))
    sum = builder.Apply(Opcode::kAddSame, {sum, term});
  return sum;
}

}  // namespace zentf::rules
