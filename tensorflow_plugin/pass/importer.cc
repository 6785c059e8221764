#include "tensorflow_plugin/pass/importer.h"

#include <unordered_set>

namespace zentf::pass {

using namespace graphdef;
using namespace ir;
using namespace lowering;

Importer::Importer(const Facts& facts, Survey& survey, const Region& region, Trust trust,
                   Builder& builder)
    : facts_(facts), survey_(survey), trust_(trust), builder_(builder) {
  const std::unordered_set<int> members(region.begin(), region.end());
  for (const int entry : region) {
    for (const int id : survey.entries()[entry].nodes) {
      for (const Port input : facts.graph()[id].inputs) {
        if (input.index == kControl || members.contains(survey.EntryOf(input.node))) continue;
        NameSymbols(input);
      }
    }
  }
}

Value Importer::Import(Port port, Origin origin) {
  const Value input = Input(port);
  const Type surveyed = TypeOf(port);
  input.node->origin = origin;
  for (int axis = 0; axis < surveyed.rank() && IsPlain(surveyed.dtype); ++axis) {
    if (!surveyed.dim(axis).known) continue;
    const Dim dim = Rename(surveyed.dim(axis));
    (*input->shape)[axis] =
        dim.known ? dim : renamed_.emplace(surveyed.dim(axis), input->dim(axis)).first->second;
  }
  input->elements = surveyed.elements;
  if (!input->elements) return input;
  for (Dim& element : *input->elements) element = Rename(element);
  return input;
}

Type Importer::TypeOf(Port port) {
  const NodeFacts& facts = facts_[port.node];
  const bool certain = facts_.graph()[port.node].op == "Const" && !facts.may_be_fed;
  return Trusted(survey_.TypeOf(port), certain ? Trust::kEverything : trust_, facts.weight);
}

Value Importer::Input(Port port) {
  Value& input = inputs_[port];
  if (input) return input;
  Type type = TypeOf(port);
  type.elements.reset();
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (!type.dim(axis).is_constant()) (*type.shape)[axis] = Dim::Unknown();
  }
  return input = builder_.AddInput(type, Origin::kData);
}

void Importer::NameSymbols(Port port) {
  const Type surveyed = TypeOf(port);
  for (int axis = 0; axis < surveyed.rank() && IsPlain(surveyed.dtype); ++axis) {
    const Dim dim = surveyed.dim(axis);
    if (dim == Dim::Of(dim.symbols[0])) renamed_.emplace(dim, Input(port)->dim(axis));
  }
}

Dim Importer::Rename(const Dim& dim) {
  if (!dim.known || dim.is_constant()) return dim;
  if (const auto found = renamed_.find(dim); found != renamed_.end()) return found->second;
  Dim product = dim.factor;
  for (const int32_t symbol : dim.symbols) {
    if (symbol == 0) break;
    const auto found = renamed_.find(Dim::Of(symbol));
    if (found == renamed_.end()) return Dim::Unknown();
    product = builder_.symbols().Multiply(product, found->second);
  }
  return builder_.symbols().Add(product, dim.offset);
}

}  // namespace zentf::pass
