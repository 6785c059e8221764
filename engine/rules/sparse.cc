// Libraries surround a sparse lookup with dozens of ops: they prune its entries, fill its empty
// rows, divide it and empty those rows again. Each rule here moves one of these into the lookup,
// which checks that its inputs are of one size.
#include <algorithm>

#include "engine/ir/cut.h"
#include "engine/rules/embedding.h"
#include "engine/rules/formulas.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using schema::Lookup;
using Empty = schema::Sparse::Empty;
using enum Lookup::Kind;

// A lookup with its inputs by name. Those that its kind lacks are null.
struct Pooled {
  Lookup part;
  Values table;
  Value ids, bags, count, weights;

  static std::optional<Pooled> Of(Value value, Lookup::Kind kind) {
    const Lookup* part = LookupOf(value);
    if (!part || part->kind != kind) return std::nullopt;
    const Values& inputs = value.node->inputs;
    const auto ids = inputs.begin() + part->table_inputs();
    return Pooled{*part,
                  {inputs.begin(), ids},
                  ids[0],
                  ids[1],
                  kind == kSparse ? ids[2] : Value(),
                  part->weighted() ? inputs.back() : Value()};
  }

  // Whether it adds up all the rows of its table, as they are.
  bool IsSum() const {
    return part.pooling == Lookup::Pooling::kSum && !weights && table.size() == 1 &&
           NamesEveryRow(ids, table[0]);
  }

  // It takes the name of the lookup that it comes from.
  Value Add(Builder& builder, Value lookup, Value like) const {
    Values inputs = table;
    for (const Value each : {ids, bags, count, weights}) {
      if (each) inputs.push_back(each);
    }
    builder.SetContext(lookup.node->name, like.node->scope);
    return builder.AddLike(schema::Embedding{{part}}, inputs, {like}).output();
  }
};

// The first tensor that has these elements in this order.
Value Unshaped(Value value) {
  while (Is(*value.node, LayoutKind::kReshape) || Is(*value.node, LayoutKind::kExpandDims) ||
         As<schema::Squeeze>(value))
    value = value.node->inputs[0];
  return value;
}

// The vector behind one that was broadcast against `other`, which does nothing if they are of one
// size.
Value Unbroadcast(Builder& builder, Value value, const Dim& other) {
  const Values* wide = Match(value, LayoutKind::kBroadcastTo);
  if (!wide || (*wide)[0]->rank() != value->rank()) return value;
  const Dim own = (*wide)[0]->dim(0);
  const bool fits = Same(value->dim(0), builder.symbols().Broadcast(own, other)) ||
                    Same(value->dim(0), builder.symbols().Broadcast(other, own));
  return fits && (value->rank() == 1 || (value->rank() == 2 && value->dim(1) == 1)) ? (*wide)[0]
                                                                                    : value;
}

// Undoes the broadcasting that a weighted lookup has from the product that it stands for.
void Unbroadcast(Builder& builder, Pooled& pooled) {
  const auto size_behind = [](Value value) {
    return Match(value, LayoutKind::kBroadcastTo) ? value.node->inputs[0]->dim(0) : value->dim(0);
  };
  const Dim ids = size_behind(pooled.ids);
  pooled.ids = Unbroadcast(builder, pooled.ids, size_behind(pooled.weights));
  pooled.weights = Unshaped(Unbroadcast(builder, pooled.weights, ids));
}

// The inputs of the FillEmptyRows of which `value` is that output.
const Values* FilledBy(Value value, int port) {
  return As<schema::FillEmptyRows>(value) && value.port == port ? &value.node->inputs : nullptr;
}

// The filled indices, if `bags` are their rows.
Value IndicesBehind(Builder& builder, Value bags) {
  if (As<schema::Cast>(bags) && IsIntegral(bags->dtype)) bags = bags.node->inputs[0];
  if (const std::optional<Cut> cut = CutOf(builder, bags)) {
    return cut->axis == 1 && cut->begin == 0 && cut->drops_axis ? cut->source : Value();
  }
  return bags->rank() == 1 ? bags : Value();
}

struct Masked {
  Value all;
  Value mask;
};

// Matches tf.boolean_mask along the first axis.
std::optional<Masked> MatchMasked(Value value) {
  const Values* gather = Match(value, LayoutKind::kGather);
  if (!gather || IntegerOf((*gather)[2]) != 0 || (*gather)[1]->rank() != 1) return std::nullopt;
  const Value places = Unshaped((*gather)[1]);
  if (!As<schema::Where>(places) || places.node->inputs[0]->rank() != 1) return std::nullopt;
  return Masked{(*gather)[0], places.node->inputs[0]};
}

// The vector that `value` has as its one column.
Value ColumnOf(Value value) {
  const Value vector = Unshaped(value);
  return value->rank() == 2 && value->dim(1) == 1 && vector->rank() == 1 ? vector : Value();
}

// If `value` is max(0, the greatest of some counts), those. Otherwise null.
Value CountsBehindLongest(Value value) {
  const Values* bounded = Match(value, IntegerKind::kMaximum);
  if (!bounded || value->rank() != 0) return {};
  const int side = IntegerOf((*bounded)[0]) ? 0 : 1;
  const Value most = (*bounded)[1 - side];
  const auto* reduce = As<schema::DynamicReduce>(most);
  const bool fits = IntegerOf((*bounded)[side]) == 0 && reduce &&
                    reduce->kind == schema::DynamicReduce::Kind::kMax &&
                    most.node->inputs[0]->rank() == 1;
  return fits ? most.node->inputs[0] : Value();
}

// Sum(rows) / Sum(ones) -> Mean(rows), as over a ragged axis
Value FuseCount(Builder& builder, Node& quotient) {
  std::optional<Pooled> sums = Pooled::Of(quotient.inputs[0], kSparse);
  const std::optional<Pooled> counts = Pooled::Of(quotient.inputs[1], kSparse);
  if (!sums || !counts || !counts->IsSum() || UniformValueOf(counts->table[0]) != 1 ||
      sums->weights || sums->part.pooling != Lookup::Pooling::kSum || sums->bags != counts->bags ||
      sums->count != counts->count ||
      !Same(quotient.inputs[0]->dim(1), quotient.outputs[0].dim(1))) {
    return {};
  }
  sums->part.pooling = Lookup::Pooling::kMean;
  sums->part.sparse.empty = Empty::kNaN;
  return sums->Add(builder, quotient.inputs[0], quotient.output());
}

}  // namespace

// tf.repeat tiles its values as often as the greatest count, and masks what is too much.
Value FuseRepeat(Builder& builder, Node& node) {
  const std::optional<Masked> masked = MatchMasked(node.output());
  if (!masked || masked->all->rank() != 1 || !IsIntegral(masked->all->dtype)) return {};
  const Values* tile = Match(Unshaped(masked->all), LayoutKind::kTile);
  const Value mask = Unshaped(masked->mask);
  // Where the counts were broadcast, that has sunk below their comparison.
  const Values* less = Match(Repeated(mask) ? Repeated(mask) : mask, IntegerKind::kLess);
  const Values* range = less ? Match((*less)[0], IntegerKind::kRange) : nullptr;
  if (!tile || !range || IntegerOf((*range)[0]) != 0 || IntegerOf((*range)[2]) != 1) return {};
  const Value values = ColumnOf((*tile)[0]), compared = ColumnOf((*less)[1]), longest = (*range)[1];
  const Value counts = CountsBehindLongest(longest);
  const Values& times = (*tile)[1].node->inputs;
  const bool fits = values && compared && counts &&
                    (compared == counts || compared == Repeated(counts)) && mask->rank() == 2 &&
                    Same(mask->dim(0), counts->dim(0)) && Same(mask->dim(1), (*less)[0]->dim(0)) &&
                    As<schema::Pack>((*tile)[1]) && times.size() == 2 && IntegerOf(times[0]) == 1 &&
                    times[1] == longest;
  return fits ? builder.AddLike(schema::Repeat{}, {values, counts}, {node.output()}).output()
              : Value();
}

// DivNoNan(Sum(rows * weights), Sum(weights)) -> Mean(rows, weights), and likewise for the root of
// their squares
Value FuseAverage(Builder& builder, Node& node) {
  if (Is(node, Opcode::kDiv)) return FuseCount(builder, node);
  const Values* quotient = MatchDivNoNan(node.output());
  std::optional<Pooled> sums =
      quotient ? Pooled::Of((*quotient)[0], kWeightedSegments) : std::nullopt;
  if (!sums || sums->part.pooling != Lookup::Pooling::kSum) return {};
  const Values* root = Match((*quotient)[1], Opcode::kSqrt);
  const std::optional<Pooled> totals = Pooled::Of(root ? (*root)[0] : (*quotient)[1], kSegments);
  if (!totals || !totals->IsSum() || totals->bags != sums->bags || totals->table[0]->dim(1) != 1)
    return {};
  const Values* square = Match(totals->table[0], Opcode::kSquare);
  Unbroadcast(builder, *sums);
  if ((root && !square) || Unshaped(root ? (*square)[0] : totals->table[0]) != sums->weights)
    return {};
  sums->part.pooling = root ? Lookup::Pooling::kSqrtN : Lookup::Pooling::kMean;
  return sums->Add(builder, (*quotient)[0], node.output());
}

// Segments(FillEmptyRows(entries)) -> Sparse(entries) with a default
Value FuseFilling(Builder& builder, Node& node) {
  std::optional<Pooled> pooled = Pooled::Of(node.output(), kSegments);
  if (!pooled) pooled = Pooled::Of(node.output(), kWeightedSegments);
  if (!pooled) return {};
  if (pooled->weights) Unbroadcast(builder, *pooled);
  const Values* ids = FilledBy(pooled->ids, 1);
  const Values* bags = FilledBy(IndicesBehind(builder, pooled->bags), 0);
  const Values* weights = FilledBy(pooled->weights, 1);
  const auto is_alike = [&](const Values* fill) {
    return fill && (*fill)[0] == (*ids)[0] && (*fill)[2] == (*ids)[2];
  };
  if (!ids || !is_alike(bags) || (*ids)[3]->rank() != 0 || !IntegerOf((*ids)[3]) ||
      (pooled->weights && (!is_alike(weights) || ScalarOf((*weights)[3]) != 1))) {
    return {};
  }
  pooled->part.kind = kSparse;
  pooled->part.sparse = {.empty = Empty::kDefault,
                         .default_id = *IntegerOf((*ids)[3]),
                         .weighted = weights != nullptr};
  return Pooled{pooled->part, pooled->table, (*ids)[1],
                (*ids)[0],    (*ids)[2],     weights ? (*weights)[1] : Value()}
      .Add(builder, node.output(), node.output());
}

// Select(the row was empty, 0, Sparse with a default) -> Sparse
Value FuseEmptying(Builder& builder, Node& node) {
  if (!Is(node, Opcode::kSelect) && !Is(node, Opcode::kSelectSame)) return {};
  const Value flags = node.inputs[0], filled = node.inputs[2];
  std::optional<Pooled> pooled = Pooled::Of(filled, kSparse);
  if (!pooled || pooled->part.sparse.empty != Empty::kDefault ||
      UniformValueOf(node.inputs[1]) != 0 || !SameShape(node.inputs[1], filled) ||
      !Same(flags->dim(1), filled->dim(1))) {
    return {};
  }
  const Value column = Repeated(flags) ? Repeated(flags) : flags;
  const Values* fill = FilledBy(ColumnOf(column), 2);
  if (!fill || flags->rank() != 2 || flags->dim(0) != column->dim(0) ||
      (*fill)[0] != pooled->bags || (*fill)[2] != pooled->count)
    return {};
  // The default row will no longer be looked up, so it must be sure to exist.
  const Dim rows = pooled->table[0]->dim(0);
  const int64_t default_id = pooled->part.sparse.default_id;
  if (!rows.is_constant() || default_id < 0 || default_id >= rows.offset) return {};
  pooled->part.sparse.empty = Empty::kZeros;
  const Value emptied = pooled->Add(builder, filled, node.output());
  builder.Replace(node.output(), emptied);
  // Sizes are read from the tensor that first had them, which would keep it alive.
  if (std::ranges::all_of(filled->users, [](Node* user) { return As<schema::Shape>(*user); }))
    builder.Replace(filled, emptied);
  return {};
}

// Sparse(entries[ids >= 0]) -> Sparse(entries) that skips the others, and likewise for weights > 0
Value FusePruning(Builder& builder, Node& node) {
  std::optional<Pooled> pooled = Pooled::Of(node.output(), kSparse);
  if (!pooled) return {};
  Value mask;
  for (Value* input : {&pooled->ids, &pooled->bags, &pooled->weights}) {
    if (!*input) continue;
    const std::optional<Masked> masked = MatchMasked(*input);
    if (!masked || (mask && mask != masked->mask)) return {};
    *input = masked->all;
    mask = masked->mask;
  }
  if (pooled->weights) mask = Unbroadcast(builder, mask, pooled->weights->dim(0));
  if (As<schema::Cast>(mask)) mask = mask.node->inputs[0];
  const Values* valid = Match(mask, IntegerKind::kGreaterEqual);
  const Values* positive = Match(mask, Opcode::kLess);
  if (valid && (*valid)[0] == pooled->ids && ScalarOf((*valid)[1]) == 0) {
    pooled->part.sparse.skips_negative_ids = true;
  } else if (positive && (*positive)[1] == pooled->weights && ScalarOf((*positive)[0]) == 0) {
    pooled->part.sparse.needs_positive_weights = true;
  } else {
    return {};
  }
  return pooled->Add(builder, node.output(), node.output());
}

}  // namespace zentf::rules
