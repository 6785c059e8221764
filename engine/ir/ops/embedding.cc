#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// Of a part's output, without the last axis.
MaybeShape RowsOf(Symbols& symbols, const schema::Lookup& part, std::span<const Value> inputs) {
  const auto without_last = [](Value value) {
    return value->rank() < 1 ? MaybeShape() : Shape(value->shape->begin(), value->shape->end() - 1);
  };
  using enum schema::Lookup::Kind;
  switch (part.kind) {
    case kGiven:
      return without_last(inputs[0]);
    case kRows:
      return inputs[part.table_inputs()]->shape;
    case kBags:
      return without_last(inputs[part.table_inputs()]);
    case kSparse:
      if (const auto& count = inputs[part.table_inputs() + 2]->elements; count && !count->empty())
        return Shape{count->front()};
      break;
    case kSplits:
      return Shape{symbols.Subtract(inputs[part.table_inputs() + 1]->dim(0), 1)};
    case kSegments:
    case kWeightedSegments:
      break;
  }
  return Shape{Dim::Unknown()};
}

}  // namespace

Types Infer(const schema::Embedding& embedding, const Site& site) {
  MaybeShape shape = RowsOf(site.symbols, embedding.parts[0], site.in);
  if (!shape) return {Type()};
  Dim width = 0;
  size_t next = 0;
  for (const schema::Lookup& part : embedding.parts) {
    Dim columns = site.in[next + part.table_inputs() - 1]->dim(-1);
    if (part.is_rowwise()) {
      columns = site.symbols.Subtract(site.symbols.Multiply(columns, part.codes_in_byte()),
                                      schema::Lookup::kRowwiseTail);
    }
    width = site.symbols.Add(embedding.stack ? 0 : width, columns);
    next += part.inputs();
  }
  if (embedding.stack) shape->emplace_back(std::ssize(embedding.parts));
  shape->push_back(width);
  return {{DType::kFloat, shape}};
}

// As lowered, it sums segments or bags, which may reach across examples.
bool KeepsExamplesApart(const schema::Embedding& /*operation*/, const Batched& /*batched*/) {
  return false;
}

}  // namespace zentf::ir
