// Gathers from tables, their pooling, and the concatenation of many of them.
#include "engine/rules/embedding.h"

#include <algorithm>

#include "engine/rules/rules.h"
#include "engine/rules/tables.h"

namespace zentf::rules {
namespace {

using namespace ir;
using schema::Lookup;

// A plain lookup of rows that only one node reads.
const Lookup* SoleRows(Value value) {
  const Lookup* lookup = LookupOf(value);
  return lookup && lookup->kind == Lookup::Kind::kRows && SoleUser(value) ? lookup : nullptr;
}

// The inputs of a plain lookup, with other ids.
Values WithIds(Value rows, Value ids) {
  Values inputs = rows.node->inputs;
  inputs.back() = ids;
  return inputs;
}

// Segments(Rows(table, ids) * weights) -> WeightedSegments(table, ids, weights)
Value PoolWeighted(Builder& builder, Node& node) {
  const Values* product = SoleUser(node.inputs[0]) ? Match(node.inputs[0], Opcode::kMul) : nullptr;
  const Lookup& outer = *LookupOf(node.output());
  if (!product || outer.pooling != Lookup::Pooling::kSum || outer.weighted()) return {};
  const int side = SoleRows((*product)[0]) ? 0 : 1;
  const Value rows = (*product)[side];
  const Value weights = (*product)[1 - side];
  if (!SoleRows(rows) || rows->rank() != 2 || weights->rank() != 2 || weights->dim(1) != 1 ||
      weights->dtype != DType::kFloat || node.inputs[0].node->owns_dims) {
    return {};
  }
  const Dim count = node.inputs[0]->dim(0);
  Lookup part = *SoleRows(rows);
  part.sparse = outer.sparse;
  part.sparse.weighted = outer.kind == Lookup::Kind::kSparse;
  part.kind = part.sparse.weighted ? outer.kind : Lookup::Kind::kWeightedSegments;
  builder.SetContext(rows.node->name, node.scope);
  Values inputs = WithIds(rows, builder.BroadcastTo(rows.node->inputs.back(), {count}));
  inputs.insert(inputs.end(), node.inputs.begin() + 2, node.inputs.end());
  inputs.push_back(builder.BroadcastTo(weights, {count, 1}));
  return builder.AddLike(schema::Embedding{{part}}, inputs, {node.output()}).output();
}

// The part that gives `value`, with its inputs.
std::pair<Lookup, Values> PartFor(Value value, const Node& join) {
  if (LookupOf(value) && SoleUser(value) && value.node->scope == join.scope) {
    return {*LookupOf(value), value.node->inputs};
  }
  return {{Lookup::Kind::kGiven}, {value}};
}

}  // namespace

const Lookup* LookupOf(Value value) {
  const auto* embedding = As<schema::Embedding>(value);
  return embedding && embedding->parts.size() == 1 && !embedding->stack ? embedding->parts.data()
                                                                        : nullptr;
}

bool NamesEveryRow(Value ids, Value rows) {
  const Values* range = Match(ids, IntegerKind::kRange);
  return range && IntegerOf((*range)[0]) == 0 && IntegerOf((*range)[2]) == 1 &&
         Same(ids->dim(0), rows->dim(0));
}

// Gather(table, ids) -> Rows(table, ids)
Value FuseLookup(Builder& builder, Node& node) {
  if (IsView(builder, node)) {
    // View(Rows(table, ids)) -> Rows(table, View(ids)), as for Flatten
    const Value rows = node.inputs[0];
    const Shape& shape = *node.outputs[0].shape;
    if (!SoleRows(rows) || shape.empty() || shape.back() != rows->dim(-1) || shape.back() == 0)
      return {};
    const Value ids = builder.Reshape(rows.node->inputs.back(), {shape.begin(), shape.end() - 1});
    builder.SetContext(rows.node->name, node.scope);
    return builder.Add(*rows.node->operation, WithIds(rows, ids));
  }
  const std::optional<TakenRows> taken = MatchTakenRows(node.output());
  if (!taken) return {};
  if (NamesEveryRow(node.inputs[1], node.inputs[0])) return node.inputs[0];
  if (taken->table->rank() != 2 || taken->table->dtype != DType::kFloat) return {};
  const Lookup part = {Lookup::Kind::kRows, Lookup::Pooling::kSum, taken->wrap};
  return builder.Cast(builder.Add(schema::Embedding{{part}}, {taken->table, taken->ids}),
                      node.outputs[0].dtype);
}

// Reduce(Rows(table, ids)) -> Bags(table, ids), and likewise for segments
Value PoolLookup(Builder& builder, Node& node) {
  const auto* reduce = As<schema::Reduce>(node);
  const Lookup* outer = LookupOf(node.output());
  const bool segments =
      outer && (outer->kind == Lookup::Kind::kSegments || outer->kind == Lookup::Kind::kSparse) &&
      outer->table_inputs() == 1 && outer->wrap == 0 &&
      NamesEveryRow(node.inputs[1], node.inputs[0]);
  if (!reduce && !segments) return {};
  const Value rows = node.inputs[0];
  if (!SoleRows(rows)) return segments ? PoolWeighted(builder, node) : Value();

  Lookup part = *SoleRows(rows);
  Values inputs = rows.node->inputs;
  if (segments) {
    part.kind = outer->kind;
    part.pooling = outer->pooling;
    part.sparse = outer->sparse;
    inputs.insert(inputs.end(), node.inputs.begin() + 2, node.inputs.end());
  } else if (reduce->first_axis == -2 && reduce->axes == 1 && rows->rank() >= 2 &&
             reduce->kind != schema::Reduce::Kind::kMax) {
    part.kind = Lookup::Kind::kBags;
    if (reduce->kind == schema::Reduce::Kind::kMean) part.pooling = Lookup::Pooling::kMean;
    if (reduce->keep_dims) {
      inputs.back() = builder.Apply(LayoutKind::kExpandDims, {inputs.back(), builder.Integer(-2)});
    }
  } else {
    return {};
  }
  builder.SetContext(rows.node->name, node.scope);
  return builder.AddLike(schema::Embedding{{part}}, inputs, {node.output()}).output();
}

// Concat or Pack of lookups -> one Embedding that writes each into its place
Value JoinLookups(Builder& builder, Node& node) {
  const auto* pack = As<schema::Pack>(node);
  const int rank = node.outputs[0].rank();
  if ((!pack && !Is(node, LayoutKind::kConcat)) || rank < 2 ||
      node.outputs[0].dtype != DType::kFloat) {
    return {};
  }
  const Values parts(node.inputs.begin(), node.inputs.end() - (pack ? 0 : 1));
  const int64_t axis =
      pack ? (pack->axis + rank) % rank : AxisOf(node.inputs.back(), rank).value_or(-1);
  // Fields looked up with one id each are often concatenated along that id's axis.
  const auto is_one_row = [](Value part) { return part->dim(-2) == 1; };
  const bool fields =
      !pack && axis == rank - 2 && std::all_of(parts.begin(), parts.end(), is_one_row);
  if (!fields && axis != (pack ? rank - 2 : rank - 1)) return {};

  schema::Embedding embedding = {{}, pack || fields};
  Values inputs;
  int lookups = 0;
  for (const Value value : parts) {
    auto [part, own] = PartFor(value, node);
    if (fields && part.kind != Lookup::Kind::kRows)
      std::tie(part, own) = std::pair(Lookup{Lookup::Kind::kGiven}, Values{value});
    if (fields) {
      const int64_t row_axis = part.kind == Lookup::Kind::kRows ? -1 : -2;
      own.back() = builder.Add(schema::Squeeze{{row_axis}}, {own.back()});
    }
    lookups += part.kind != Lookup::Kind::kGiven ? 1 : 0;
    embedding.parts.push_back(part);
    inputs.insert(inputs.end(), own.begin(), own.end());
  }
  return lookups > 0 ? builder.AddLike(embedding, inputs, {node.output()}).output() : Value();
}

}  // namespace zentf::rules
