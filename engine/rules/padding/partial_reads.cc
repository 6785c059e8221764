#include "engine/rules/padding/partial_reads.h"

#include <algorithm>
#include <map>

#include "engine/rules/padding/row_wise.h"

namespace zentf::rules {
namespace {

using namespace ir;
using Kind = PartialRead::Kind;

// An open length leaves that of x[:, :2] or x[:, -1:] open too, but the slice's ends bound it.
Dim MostPositionsTaken(const Node& node) {
  const Type& result = node.outputs[0];
  if (result.rank() < node.inputs[0]->rank()) return 1;
  const auto* slice = As<schema::StridedSlice>(node);
  if (!slice || result.dim(1).is_constant()) return result.dim(1);
  const auto begins = IntegersOf(node.inputs[1]), ends = IntegersOf(node.inputs[2]);
  if (!begins || !ends || std::min(begins->size(), ends->size()) < 2) return Dim::Unknown();
  const bool is_open_ended = (slice->end_mask & 2) != 0;
  const int64_t begin = (slice->begin_mask & 2) != 0 ? 0 : (*begins)[1];
  const int64_t end = is_open_ended ? 0 : (*ends)[1];
  const bool count_from_one_side = (begin < 0) == (is_open_ended || end < 0);
  return count_from_one_side && begin <= end && begin > INT32_MIN ? end - begin : Dim::Unknown();
}

// Whether the node takes whole rows of its first input, and few enough to repay packing them.
bool PicksFewRows(const Node& node) {
  const Value source = node.inputs[0];
  const Type& result = node.outputs[0];
  const int row_rank = source->rank() - 2;
  if (result.rank() <= row_rank || result.rank() > source->rank() ||
      !std::equal(source->shape->begin() + 2, source->shape->end(),
                  result.shape->end() - row_rank)) {
    return false;
  }
  const Dim taken = MostPositionsTaken(node);
  if (!taken.is_constant() ||
      (source->dim(1).is_constant() && 2 * taken.offset > source->dim(1).offset))
    return false;
  if (const auto* slice = As<schema::StridedSlice>(node)) {
    const bool names_positions = (slice->ellipsis_mask & 3) == 0 || source->rank() == 3;
    return names_positions && slice->new_axis_mask == 0 && (slice->shrink_axis_mask & ~2) == 0 &&
           (slice->shrink_axis_mask == 0 || (slice->ellipsis_mask & 3) == 0);
  }
  if (As<schema::GatherNd>(node)) return node.inputs[1]->dim(-1) == 2;
  return (Is(node, LayoutKind::kGather) || As<schema::BatchGather>(node)) &&
         AxisOf(node.inputs[2], source->rank()) == 1;
}

// The mask as [examples or 1, positions], if it has one number for each row of `value`.
Value MaskOfRows(Builder& builder, Value mask, Value value, bool builds) {
  while (const Value once = Repeated(mask)) mask = once;
  const int missing = value->rank() - mask->rank();
  if (!mask->shape || missing < 0 || missing > 1 || mask->dim(1 - missing) == 1 ||
      !std::all_of(mask->shape->begin() + 2 - missing, mask->shape->end(),
                   [](const Dim& dim) { return dim == 1; })) {
    return {};
  }
  return builds ? builder.Reshape(mask, {missing == 0 ? mask->dim(0) : 1, mask->dim(1 - missing)})
                : mask;
}

// A zero's sign is all that the product of a finite row with 0 keeps, and a sum loses that.
bool IsOnlySummed(Value product) {
  const Node* reader = SoleUser(product);
  const auto* reduce = reader ? As<schema::Reduce>(*reader) : nullptr;
  return reduce && reduce->kind != schema::Reduce::Kind::kMax;
}

// weights [examples, 1, positions] x rows
bool MultipliesRows(const Node& node, size_t input) {
  const auto* matmul = As<schema::MatMul>(node);
  if (!matmul || node.inputs[0]->rank() != 3 || node.inputs[1]->rank() != 3) return false;
  return input == 1 ? !matmul->transpose_b && node.inputs[0]->dim(matmul->transpose_a ? 2 : 1) == 1
                    : matmul->transpose_a && node.inputs[1]->dim(matmul->transpose_b ? 1 : 2) == 1;
}

// If the loop's variable is a cache: each iteration writes whole positions of it, and attends to
// it.
Node* UpdateOfCache(Node& loop, size_t port) {
  if (port >= loop.outputs.size() || !loop.outputs[port].users.empty()) return nullptr;
  const Value state = loop.bodies[0]->state->output(static_cast<int>(port));
  Node* update = SoleUser(state);
  if (!update || !As<schema::Update>(*update) || update->inputs[0] != state ||
      LoopOperandsOf(loop).next[port] != update->output() ||
      std::ranges::count(update->outputs[0].users, &loop) != 1) {
    return nullptr;
  }
  Shape expected = state->shape.value_or(Shape());
  if (!HasRows(state) || update->inputs[2]->shape != Shape{state->rank()}) return nullptr;
  expected[1] = update->inputs[1]->dim(1);
  return update->inputs[1]->shape == expected && expected[1].is_constant() ? update : nullptr;
}

bool KeepsRows(Builder& builder, const Node& node) {
  const auto first_two = [](const Type& type) { return std::pair(type.dim(0), type.dim(1)); };
  return IsView(builder, node) &&
         first_two(node.outputs[0]) == first_two(*node.inputs[0].operator->());
}

// Whether `cache`, the result of an update, is read only as keys or values, whose other half is
// filled alike. Lists those Attentions.
bool ListAttentions(Builder& builder, Node& loop, const Node& update, Value cache,
                    std::vector<Node*>& attentions) {
  const auto is_filled_alike = [&](Value operand) {
    const Node& other = UpdateBehind(builder, operand);
    return As<schema::Update>(other) && other.inputs[0].node == loop.bodies[0]->state &&
           UpdateOfCache(loop, other.inputs[0].port) && other.inputs[2] == update.inputs[2] &&
           other.inputs[1]->dim(1) == update.inputs[1]->dim(1);
  };
  return std::ranges::all_of(cache->users, [&](Node* reader) {
    if (reader == &loop) return cache.node == &update;
    if (KeepsRows(builder, *reader))
      return ListAttentions(builder, loop, update, reader->output(), attentions);
    attentions.push_back(reader);
    const std::span inputs = reader->inputs;
    return reader->scope == update.scope && MayLackKeys(*reader) && is_filled_alike(inputs[1]) &&
           is_filled_alike(inputs[2]) &&
           std::ranges::count(inputs, cache) == std::ranges::count(inputs.subspan(1, 2), cache);
  });
}

std::optional<PartialRead> ReadAsCache(Builder& builder, Node& loop, size_t port) {
  PartialRead read = {Kind::kCache, &loop, port};
  Node* update = UpdateOfCache(loop, port);
  const bool holds =
      update && ListAttentions(builder, loop, *update, update->output(), read.attentions);
  return holds ? std::optional(std::move(read)) : std::nullopt;
}

// What a loop's integer arithmetic gives in the first iteration. Null if it takes more than that.
Value InFirstIteration(Builder& builder, Node& loop, Value value) {
  const Scope* body = loop.bodies[0];
  std::map<Value, Value> firsts;
  const auto first_of = [&](Value inside) {
    if (inside.node == body->state) return loop.inputs[inside.port];
    return inside.node->scope->depth < body->depth ? inside : firsts[inside];
  };
  const auto is_given = [&](const Node& node) {
    return &node == body->state || node.scope->depth < body->depth;
  };
  for (Node* node : builder.PostOrder({value}, is_given)) {
    const bool is_harmless = node->scope == body && node->outputs.size() == 1 && node->operation &&
                             TraitsOf(*node->operation).work == schema::Work::kGlue &&
                             TraitsOf(*node->operation).fails == schema::Fails::kOnShapes;
    if (!is_harmless) return {};
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(first_of(input));
    firsts[node->output()] = builder.Add(*node->operation, inputs);
  }
  return first_of(value);
}

Value SecondOf(Builder& builder, Value starts) {
  const Value second =
      As<schema::Pack>(starts)
          ? starts.node->inputs[1]
          : builder.Apply(LayoutKind::kGather, {starts, builder.Integer(1), builder.Integer(0)});
  return builder.Cast(second, DType::kInt64);
}

}  // namespace

std::optional<PartialRead> PartialReadOf(Builder& builder, Node& reader, size_t input) {
  if (!reader.operation || reader.scope != builder.top()) return std::nullopt;
  const Values& inputs = reader.inputs;
  const auto is_masked_by = [&](Value mask) {
    return reader.outputs[0].rank() == inputs[input]->rank() && mask != inputs[input] &&
           MaskOfRows(builder, mask, inputs[input], false);
  };
  const auto read = [&](Kind kind, bool holds) {
    return holds ? std::optional(PartialRead{kind, &reader, input}) : std::nullopt;
  };
  if (As<schema::Loop>(reader)) return ReadAsCache(builder, reader, input);
  if (As<schema::Attention>(reader))
    return read(Kind::kKeys, (input == 1 || input == 2) && MayLackKeys(reader));
  if (Is(reader, Opcode::kSelect)) return read(Kind::kSelect, input > 0 && is_masked_by(inputs[0]));
  if (Is(reader, Opcode::kMul))
    return read(Kind::kWeigh, IsOnlySummed(reader.output()) && is_masked_by(inputs[1 - input]));
  if (As<schema::MatMul>(reader)) return read(Kind::kWeigh, MultipliesRows(reader, input));
  return read(Kind::kPick, input == 0 && !reader.outputs.empty() && PicksFewRows(reader));
}

Node& UpdateOf(const PartialRead& cache) {
  return *LoopOperandsOf(*cache.reader).next[cache.input].node;
}

Node& UpdateBehind(Builder& builder, Value cache) {
  while (KeepsRows(builder, *cache.node)) cache = cache.node->inputs[0];
  return *cache.node;
}

Value FirstCacheBehind(Builder& builder, const Node& loop, Value cache) {
  return loop.inputs[UpdateBehind(builder, cache).inputs[0].port];
}

Value PositionOf(Builder& builder, const Node& update) {
  return SecondOf(builder, update.inputs[2]);
}

Value RowsWantedBy(Builder& builder, const PartialRead& read) {
  const Node& reader = *read.reader;
  const Value value = read.value();
  const Dim examples = value->dim(0), positions = value->dim(1);
  if (read.kind == Kind::kPick) {
    // The same node picks from a tensor that has each row's number in its place.
    const Dim count = builder.symbols().Multiply(examples, positions);
    if (!count.known) return {};
    Shape shape(value->rank(), 1);
    std::copy_n(value->shape->begin(), 2, shape.begin());
    Values inputs = reader.inputs;
    inputs[0] = builder.Reshape(builder.Range(0, count, DType::kInt64), shape);
    return builder.Add(*reader.operation, inputs);
  }
  if (read.kind == Kind::kCache) {
    const Value starts = InFirstIteration(builder, *read.reader, UpdateOf(read).inputs[2]);
    if (!starts) return {};
    const Value all = builder.Reshape(builder.Range(0, positions, DType::kInt64), {1, positions});
    return builder.Apply(IntegerKind::kLess, {all, SecondOf(builder, starts)});
  }
  if (const auto* matmul = As<schema::MatMul>(reader)) {
    const Value weights = reader.inputs[1 - read.input];
    const bool is_column = read.input == 1 ? matmul->transpose_a : !matmul->transpose_b;
    return builder.Reshape(weights, {weights->dim(0), weights->dim(is_column ? 1 : 2)});
  }
  const Value mask = MaskOfRows(
      builder, reader.inputs[read.kind == Kind::kSelect ? 0 : 1 - read.input], value, true);
  const bool is_inverted = read.kind == Kind::kSelect && read.input == 2;
  return is_inverted ? builder.Apply(Opcode::kEqual, {mask, builder.Scalar(0)}) : mask;
}

}  // namespace zentf::rules
