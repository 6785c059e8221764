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

std::vector<schema::Assumption> AssumptionsOf(const Symbols& symbols, const Values& inputs) {
  using Kind = schema::Measure::Kind;
  std::map<const Node*, int32_t> places;
  for (const Value input : inputs) places.emplace(input.node, places.size());
  std::vector<schema::Assumption> assumptions;
  const auto assume = [&](const schema::Measure& measure, const Dim& dim) {
    schema::Assumption assumption = {measure, dim.offset, dim.factor};
    for (const int32_t id : dim.symbols) {
      if (id == 0) break;
      Need(places.contains(symbols[id].node), "the size of an input cannot be checked");
      assumption.terms.push_back({Kind::kSize, places[symbols[id].node], symbols[id].axis});
    }
    const bool says_nothing = dim.factor == 1 && dim.offset == 0 && assumption.terms.size() == 1 &&
                              assumption.terms[0].Fields() == assumption.measure.Fields();
    if (dim.known && !says_nothing) assumptions.push_back(std::move(assumption));
  };
  for (int32_t i = 0; i < std::ssize(inputs); ++i) {
    const Value input = inputs[i];
    if (input->shape) assume({Kind::kRank, i}, input->rank());
    for (int axis = 0; axis < input->rank(); ++axis)
      assume({Kind::kSize, i, axis}, input->dim(axis));
    for (int32_t at = 0; input->elements && at < std::ssize(*input->elements); ++at) {
      assume({Kind::kElement, i, at}, (*input->elements)[at]);
    }
  }
  return assumptions;
}

}  // namespace zentf::pass
