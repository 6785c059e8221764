// Tables of embeddings, whether of floats or of integer codes.
#include "engine/rules/tables.h"

#include "engine/rules/affine.h"
#include "engine/rules/embedding.h"
#include "engine/rules/nibbles.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using schema::Lookup;

// Matches where(ids < 0, ids + rows, ids). Gives what is added, and sets `ids`.
int64_t SkipWrapping(Value& ids) {
  const Values* select = Match(ids, IntegerKind::kSelect);
  if (!select) return 0;
  const Value raw = (*select)[2];
  const Values* less = Match((*select)[0], IntegerKind::kLess);
  const Value added =
      Match((*select)[1], IntegerKind::kAdd) ? OtherInput(*(*select)[1].node, raw) : Value();
  if (!less || (*less)[0] != raw || ScalarOf((*less)[1]) != 0 || !added || added->rank() != 0 ||
      IntegerOf(added).value_or(0) <= 0) {
    return 0;
  }
  ids = raw;
  return *IntegerOf(added);
}

// The bytes may be unpacked before their rows are taken, or after.
std::optional<TakenRows> MatchCodes(Builder& builder, Value codes, Lookup::Coding& coding) {
  std::optional<Nibbles> nibbles = MatchNibbles(builder, codes);
  std::optional<TakenRows> taken = MatchTakenRows(nibbles ? nibbles->bytes : codes);
  if (!taken || taken->table->rank() != 2 || !IsByte(taken->table->dtype)) return std::nullopt;
  if (!nibbles) {
    nibbles = MatchNibbles(builder, taken->table);
    if (nibbles) taken->table = nibbles->bytes;
  }
  coding = !nibbles             ? Lookup::Coding::kBytes
           : nibbles->is_signed ? Lookup::Coding::kSignedNibbles
                                : Lookup::Coding::kUnsignedNibbles;
  return taken;
}

// A value for each row of a table and each group of its columns.
struct Grouped {
  Value table;
  Value groups;  // Of each column. Null if a row has one value.
};

std::optional<Grouped> MatchGrouped(Builder& builder, Value value, const TakenRows& codes,
                                    const Shape& shape) {
  if (const Value bytes = BytesBehind(value)) value = bytes;
  Value groups;
  const Values* gather = Match(value, LayoutKind::kGather);
  Shape column = shape;
  column.back() = 1;
  if (gather && value->shape == shape && (*gather)[1]->rank() == 1 &&
      AxisOf((*gather)[2], (*gather)[0]->rank()) == value->rank() - 1) {
    groups = (*gather)[1];
    value = (*gather)[0];
  } else if (value->shape != column) {
    return std::nullopt;
  }
  while (As<schema::Cast>(value) && IsFloating(value->dtype)) value = value.node->inputs[0];
  if (!groups && IsView(builder, *value.node)) value = value.node->inputs[0];
  const std::optional<TakenRows> taken = MatchTakenRows(value);
  if (!taken || taken->ids != codes.ids || taken->wrap != codes.wrap) return std::nullopt;
  const Value table = taken->table;
  const Dim rows = codes.table->dim(0);
  if ((table->rank() != 2 && (table->rank() != 1 || groups)) || !Same(table->dim(0), rows))
    return std::nullopt;
  return Grouped{groups ? table : builder.Reshape(table, {rows, 1}), groups};
}

}  // namespace

std::optional<TakenRows> MatchTakenRows(Value value) {
  const Values* gather = Match(value, LayoutKind::kGather);
  if (!gather || IsFixed(value) || AxisOf((*gather)[2], (*gather)[0]->rank()) != 0)
    return std::nullopt;
  TakenRows taken = {(*gather)[0], (*gather)[1]};
  if (As<schema::Cast>(taken.table) && IsFixed(taken.table) && IsFloating(value->dtype) &&
      taken.table.node->inputs[0]->dtype == DType::kFloat) {
    taken.table = taken.table.node->inputs[0];
  }
  taken.wrap = SkipWrapping(taken.ids);
  return taken;
}

// (Gather(codes, ids) - Gather(zeros, ids)) * Gather(scales, ids) -> Rows(codes, scales, zeros,
// ids)
Value FuseCodedLookup(Builder& builder, Node& node) {
  const Value rows = node.output();
  const std::optional<Affine> affine = MatchScaled(rows);
  if (!affine || !SameShape(affine->codes, rows) || rows->rank() < 1 ||
      !rows->dim(-1).is_constant())
    return {};
  Lookup part = {.divides = affine->divides};
  const std::optional<TakenRows> codes = MatchCodes(builder, affine->codes, part.coding);
  if (!codes) return {};
  part.wrap = codes->wrap;
  const std::optional<Grouped> scales = MatchGrouped(builder, affine->scales, *codes, *rows->shape);
  if (!scales || scales->table->dtype != DType::kFloat) return {};
  Value zeros = affine->zeros ? affine->zeros : builder.Scalar(0);
  if (zeros->rank() != 0) {
    const std::optional<Grouped> grouped = MatchGrouped(builder, zeros, *codes, *rows->shape);
    if (!grouped || grouped->groups != scales->groups || !SameShape(grouped->table, scales->table))
      return {};
    zeros = grouped->table;
  }
  if (zeros->dtype != DType::kFloat && !IsByte(zeros->dtype)) return {};
  const Value groups =
      scales->groups ? scales->groups : builder.BroadcastTo(builder.Integer(0), {rows->dim(-1)});
  builder.SetContext(affine->codes.node->name, node.scope);
  return builder
      .AddLike(schema::Embedding{{part}}, {codes->table, scales->table, zeros, groups, codes->ids},
               {rows})
      .output();
}

// Rows((codes - zeros) * scales, ids) -> Rows(codes, scales, zeros, ids), and likewise for bags.
// The codes may be [rows, groups, columns of a group], under a view that makes a matrix of them.
Value LookUpCodes(Builder& builder, Node& node) {
  const Lookup* old = node.outputs.empty() ? nullptr : LookupOf(node.output());
  if (!old || old->kind == Lookup::Kind::kGiven || old->coding != Lookup::Coding::kFloats)
    return {};
  const Value table = node.inputs[0];
  const Value floats = IsView(builder, *table.node) ? table.node->inputs[0] : table;
  const std::optional<Affine> affine = MatchScaled(floats);
  const Dim rows = table->dim(0), columns = table->dim(1), in_group = floats->dim(-1);
  if (!affine || !SameShape(affine->codes, floats) || table->rank() != 2 || floats->rank() < 2 ||
      !Same(floats->dim(0), rows) || !columns.is_constant() || !in_group.is_constant() ||
      in_group == 0) {
    return {};
  }
  Shape each_group = *floats->shape;
  each_group.back() = 1;
  const Value zeros = !affine->zeros               ? builder.Scalar(0)
                      : BytesBehind(affine->zeros) ? BytesBehind(affine->zeros)
                                                   : affine->zeros;
  if (affine->scales->shape != each_group || affine->scales->dtype != DType::kFloat ||
      (zeros->rank() != 0 && zeros->shape != each_group) ||
      (zeros->dtype != DType::kFloat && !IsByte(zeros->dtype))) {
    return {};
  }
  const Shape by_group = {rows, columns.offset / in_group.offset};
  std::vector<Dim> groups;
  groups.reserve(columns.offset);
  for (int64_t column = 0; column < columns.offset; ++column)
    groups.emplace_back(column / in_group.offset);
  Values inputs = {
      builder.Reshape(affine->codes, *table->shape), builder.Reshape(affine->scales, by_group),
      zeros->rank() == 0 ? zeros : builder.Reshape(zeros, by_group), builder.Integers(groups)};
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  Lookup part = *old;
  part.coding = Lookup::Coding::kBytes;
  part.divides = affine->divides;
  return builder.AddLike(schema::Embedding{{part}}, inputs, {node.output()}).output();
}

}  // namespace zentf::rules
