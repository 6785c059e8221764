#include "engine/ir/symbols.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace zentf::ir {
namespace {

// These bound the steps, and the recursion, that computing a size takes.
constexpr int kMaxDepth = 32;
constexpr size_t kMaxBroadcastOperands = 16;
// Sums of two such numbers cannot overflow.
constexpr int64_t kLimit = int64_t{1} << 60;

bool InRange(int64_t number) { return number > -kLimit && number < kLimit; }
bool Usable(const Dim& dim) { return dim.known && InRange(dim.factor) && InRange(dim.offset); }

Dim WithOffset(Dim dim, int64_t offset) {
  dim.offset = offset;
  return dim.factor == 0 ? Dim(offset) : dim;
}

Dim Scale(Dim dim, int64_t scale) {
  if (__builtin_mul_overflow(dim.factor, scale, &dim.factor) ||
      __builtin_mul_overflow(dim.offset, scale, &dim.offset) || !Usable(dim)) {
    return Dim::Unknown();
  }
  return WithOffset(dim, dim.offset);
}

int64_t Floor(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

Dim Symbols::Axis(Node* node, int port, int axis) {
  symbols_.push_back({Symbol::Kind::kAxis, {}, node, port, axis});
  return Dim::Of(static_cast<int32_t>(symbols_.size()) - 1);
}

Dim Symbols::Intern(Symbol::Kind kind, const std::vector<Dim>& operands, bool is_size) {
  int depth = 0;
  for (const Dim& operand : operands) {
    for (const int32_t id : operand.symbols) depth = std::max(depth, symbols_[id].depth + 1);
  }
  if (depth > kMaxDepth) return Dim::Unknown();
  const auto [entry, added] = interned_.emplace(std::pair(kind, operands), symbols_.size());
  if (added) symbols_.push_back({kind, operands, nullptr, 0, 0, is_size, depth});
  return Dim::Of(entry->second);
}

const Symbol* Symbols::LoneSymbol(const Dim& dim) const {
  return dim.factor != 0 && dim.offset == 0 && dim.symbols[1] == 0 ? &symbols_[dim.symbols[0]]
                                                                   : nullptr;
}

Dim Symbols::Fold(const Dim& dim) {
  if (dim.factor == 0 || dim.offset == 0) return dim;
  const int64_t common = std::gcd(dim.factor, dim.offset);
  Dim reduced = WithOffset(dim, dim.offset / common);
  reduced.factor /= common;
  return Scale(Intern(Symbol::Kind::kSum, {reduced}, IsSize(dim)), common);
}

Dim Symbols::Unfold(const Dim& dim) const {
  const Symbol* symbol = LoneSymbol(dim);
  const bool folded = symbol && symbol->kind == Symbol::Kind::kSum && symbol->operands.size() == 1;
  return folded ? Scale(symbol->operands[0], dim.factor) : dim;
}

Dim Symbols::Add(const Dim& a, const Dim& b) {
  if (!Usable(a) || !Usable(b)) return Dim::Unknown();
  Dim sum = a.factor != 0 ? a : b;
  if (a.symbols == b.symbols) {
    sum.factor = a.factor + b.factor;
  } else if (a.factor != 0 && b.factor != 0) {
    std::vector<Dim> terms = {WithOffset(a, 0), WithOffset(b, 0)};
    std::sort(terms.begin(), terms.end());
    sum = Intern(Symbol::Kind::kSum, terms, IsSize(terms[0]) && IsSize(terms[1]));
  }
  return sum.known ? WithOffset(sum, a.offset + b.offset) : sum;
}

Dim Symbols::Multiply(const Dim& a, const Dim& b) {
  if (!Usable(a) || !Usable(b)) return Dim::Unknown();
  if (a.is_constant()) return Scale(b, a.offset);
  if (b.is_constant()) return Scale(a, b.offset);
  const Dim left = Fold(a);
  const Dim right = Fold(b);
  if (!left.known || !right.known) return Dim::Unknown();
  std::array<int32_t, 12> all = {};
  std::merge(left.symbols.begin(), left.symbols.end(), right.symbols.begin(), right.symbols.end(),
             all.begin(), std::greater());
  Dim product = left;
  if (all[product.symbols.size()] != 0) return Dim::Unknown();
  std::copy_n(all.begin(), product.symbols.size(), product.symbols.begin());
  return Scale(product, right.factor);
}

Dim Symbols::Product(std::span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = Multiply(product, dim);
  return product;
}

Dim Symbols::ExactQuotient(const Dim& a, const Dim& b) {
  if (!Usable(a) || !Usable(b)) return Dim::Unknown();
  Dim quotient = Fold(a);
  const Dim divisor = Fold(b);
  int64_t& number = quotient.factor != 0 ? quotient.factor : quotient.offset;
  const int64_t by = divisor.factor != 0 ? divisor.factor : divisor.offset;
  if (!quotient.known || by == 0 || number % by != 0) return Dim::Unknown();
  number /= by;
  for (const int32_t id : divisor.symbols) {
    if (id == 0) break;
    auto* found = std::find(quotient.symbols.begin(), quotient.symbols.end(), id);
    if (found == quotient.symbols.end()) return Dim::Unknown();
    *found = 0;
  }
  std::sort(quotient.symbols.begin(), quotient.symbols.end(), std::greater());
  return quotient.symbols[0] == 0 ? Dim(number) : Unfold(quotient);
}

Dim Symbols::FloorDiv(const Dim& a, const Dim& b) {
  if (!Usable(a) || !b.is_constant() || b.offset <= 0) return Dim::Unknown();
  if (a.factor % b.offset != 0) return Intern(Symbol::Kind::kFloorDiv, {a, b}, IsSize(a));
  Dim quotient = WithOffset(a, Floor(a.offset, b.offset));
  quotient.factor /= b.offset;
  return quotient;
}

Dim Symbols::FloorMod(const Dim& a, const Dim& b) {
  if (!Usable(a) || !Usable(b) || !b.is_constant() || b.offset <= 0) return Dim::Unknown();
  if (a.factor % b.offset != 0) return Intern(Symbol::Kind::kFloorMod, {a, b}, true);
  return a.offset - Floor(a.offset, b.offset) * b.offset;
}

Dim Symbols::AtLeastZero(const Dim& dim) {
  if (!Usable(dim)) return Dim::Unknown();
  if (dim.is_constant()) return std::max<int64_t>(dim.offset, 0);
  return IsSize(dim) ? dim : Intern(Symbol::Kind::kMaximum, {dim, 0}, true);
}

// Either size may turn out to be 1, so the result stands for the set of them. That makes it the
// same in every layer that meets the same mask.
Dim Symbols::Broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() != b.is_constant()) return a.is_constant() ? a : b;
  if (!a.known || !b.known || a.is_constant()) return Dim::Unknown();
  std::set<Dim> members;
  for (const Dim& dim : {a, b}) {
    const Symbol* symbol = LoneSymbol(dim);
    if (symbol && dim.factor == 1 && symbol->kind == Symbol::Kind::kBroadcast) {
      members.insert(symbol->operands.begin(), symbol->operands.end());
    } else {
      members.insert(dim);
    }
  }
  if (members.size() > kMaxBroadcastOperands) return Dim::Unknown();
  return Intern(Symbol::Kind::kBroadcast, {members.begin(), members.end()}, true);
}

Shape Symbols::Broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() > b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    result[result.size() - back] = Broadcast(a[a.size() - back], b[b.size() - back]);
  }
  return result;
}

bool Symbols::IsSize(const Dim& dim) const {
  const auto is_size = [&](int32_t id) { return symbols_[id].is_size; };
  return (dim.known && dim.factor >= 0 && dim.offset >= 0 &&
          std::all_of(dim.symbols.begin(), dim.symbols.end(), is_size)) ||
         sizes_.contains(dim);
}

void Symbols::NoteSize(const Dim& dim) {
  if (dim.factor == 0) return;
  if (!IsSize(dim)) sizes_.insert(dim);
  axes_.insert(WithOffset(dim, 0));
}

bool Symbols::StaysInInt32(const Dim& dim) const {
  constexpr int64_t kNear = 1 << 16;
  if (dim.factor == 0) return dim.known;
  if (std::abs(dim.offset) > kNear || !Usable(dim)) return false;
  Dim magnitude = WithOffset(dim, 0);
  magnitude.factor = std::abs(magnitude.factor);
  if (axes_.contains(magnitude)) return true;
  const Symbol* symbol = LoneSymbol(magnitude);
  if (!symbol || magnitude.factor != 1) return false;
  const auto is_small = [&](const Dim& term) {
    const Symbol* lone = LoneSymbol(term);
    return lone && std::abs(term.factor) == 1 && lone->kind == Symbol::Kind::kFloorMod &&
           lone->operands[1].offset <= kNear;
  };
  const std::vector<Dim>& operands = symbol->operands;
  switch (symbol->kind) {
    case Symbol::Kind::kSum:  // As in padding to a multiple.
      return (is_small(operands.back()) && StaysInInt32(operands.front())) ||
             (is_small(operands.front()) && StaysInInt32(operands.back()));
    case Symbol::Kind::kFloorDiv:
    case Symbol::Kind::kMaximum:
      return StaysInInt32(operands[0]);
    case Symbol::Kind::kAxis:
    case Symbol::Kind::kFloorMod:
    case Symbol::Kind::kBroadcast:
      break;
  }
  return true;
}

}  // namespace zentf::ir
