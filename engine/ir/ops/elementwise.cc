#include <algorithm>

#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// The elements of an int32 tensor are known modulo 2^32, which sums and products respect. Division
// and widening do not, so they are followed only where nothing can have wrapped round.
Dim Unwrapped(const Site& site, const Dim& element) {
  return site.in[0]->dtype != DType::kInt32 || site.symbols.StaysInInt32(element) ? element
                                                                                  : Dim::Unknown();
}

Dim RangeLength(const Site& site) {
  const auto start = ElementsOf(site.in[0]);
  const auto limit = ElementsOf(site.in[1]);
  if (!start || !limit || start->size() != 1 || limit->size() != 1 || IntegerOf(site.in[2]) != 1) {
    return Dim::Unknown();
  }
  return site.symbols.Subtract(limit->front(), start->front());
}

// Of a function of two integers, with its elements where those of both are followed.
Type Followed(const Site& site, FunctionRef<Dim(const Dim&, const Dim&)> function) {
  Type type = {site.in[0]->dtype, site.Broadcast(Shape(), site.in)};
  const auto& a = site.in[0]->elements;
  const auto& b = site.in[1]->elements;
  if (a && b && type.shape &&
      (SameShape(site.in[0], site.in[1]) || a->size() == 1 || b->size() == 1)) {
    type.elements.emplace();
    for (size_t i = 0; i < (a->size() == 1 ? b->size() : a->size()); ++i) {
      type.elements->push_back(function((*a)[i % a->size()], (*b)[i % b->size()]));
    }
  }
  return type;
}

}  // namespace

Types Infer(const schema::Elementwise& elementwise, const Site& site) {
  // A bias may have no known rank, as after the Squeeze that Grappler puts before one.
  const Formula& formula = elementwise.formula;
  if (formula.size() == 1 && formula[0].opcode == Opcode::kBiasAdd &&
      formula[0].operands[0] == Operand::Input(0) && !site.in.back()->shape) {
    return {{DType::kFloat, site.in[0]->shape}};
  }
  if (OpcodeOf(site.node) == Opcode::kSelectSame && site.in.back()->shape)
    return {{DType::kFloat, site.in.back()->shape}};
  return {{DType::kFloat, site.Broadcast(Shape(), site.in)}};
}

bool KeepsExamplesApart(const schema::Elementwise& /*elementwise*/, const Batched& batched) {
  return batched.AllLineUp();
}

Types Infer(const schema::Cast& cast, const Site& site) {
  Type type = {cast.dtype, site.in[0]->shape};
  if (IsIntegral(cast.dtype) && site.in[0]->elements) {
    type.elements.emplace();
    for (const Dim& element : *site.in[0]->elements)
      type.elements->push_back(Unwrapped(site, element));
  }
  return {type};
}

bool KeepsExamplesApart(const schema::Cast& /*cast*/, const Batched& batched) {
  return batched.AllLineUp();
}

Types Infer(const schema::Bitcast& bitcast, const Site& site) {
  return {{bitcast.dtype, site.in[0]->shape}};
}

bool KeepsExamplesApart(const schema::Bitcast& /*bitcast*/, const Batched& batched) {
  return batched.AllLineUp();
}

Types Infer(const schema::Integer& integer, const Site& site) {
  Symbols& symbols = site.symbols;
  using enum IntegerKind;
  switch (integer.kind) {
    case kAdd:
      return {Followed(site, [&](Dim a, Dim b) { return symbols.Add(a, b); })};
    case kSub:
      return {Followed(site, [&](Dim a, Dim b) { return symbols.Subtract(a, b); })};
    case kMul:
      return {Followed(site, [&](Dim a, Dim b) { return symbols.Multiply(a, b); })};
    case kFloorDiv:
      return {
          Followed(site, [&](Dim a, Dim b) { return symbols.FloorDiv(Unwrapped(site, a), b); })};
    case kFloorMod:
      return {
          Followed(site, [&](Dim a, Dim b) { return symbols.FloorMod(Unwrapped(site, a), b); })};
    case kMaximum:
    case kMinimum:
      return {Followed(site, [&](Dim a, Dim b) {
        if (a == b) return a;  // As when a library broadcasts a batch against itself.
        if (!Unwrapped(site, a).is_constant() || !Unwrapped(site, b).is_constant())
          return Dim::Unknown();
        return (a.offset > b.offset) == (integer.kind == kMaximum) ? a : b;
      })};
    case kBitwiseAnd:
    case kBitwiseOr:
    case kBitwiseXor:
    case kLeftShift:
    case kRightShift:
      return {Followed(site, [](Dim, Dim) { return Dim::Unknown(); })};
    case kSelect:
      return {{site.in[1]->dtype, site.Broadcast(Shape(), site.in)}};
    case kRange:
      return {{site.in[0]->dtype, Shape{RangeLength(site)}}};
    case kLess:
    case kLessEqual:
    case kGreater:
    case kGreaterEqual:
    case kEqual:
    case kNotEqual:
    case kLogicalAnd:
    case kLogicalOr:
    case kLogicalNot:
      break;
  }
  return {{DType::kBool, site.Broadcast(Shape(), site.in)}};
}

bool KeepsExamplesApart(const schema::Integer& integer, const Batched& batched) {
  return integer.IsElementwise() && batched.AllLineUp();
}

}  // namespace zentf::ir
