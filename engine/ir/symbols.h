// Sizes that are not known until the call, as expressions with a normal form. Equal expressions
// prove equal sizes, and each says how to compute its size without the tensor that has it.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

namespace zentf::ir {

struct Node;

// factor * (the product of the symbols) + offset.
struct Dim {
  int64_t offset = 0;
  int64_t factor = 0;
  std::array<int32_t, 6> symbols = {};  // Descending, and then zeros.
  bool known = true;

  Dim(int64_t constant = 0) : offset(constant) {}  // NOLINT(google-explicit-constructor)
  static Dim Unknown() {
    Dim dim;
    dim.known = false;
    return dim;
  }
  static Dim Of(int32_t symbol) {
    Dim dim;
    dim.factor = 1;
    dim.symbols[0] = symbol;
    return dim;
  }

  bool is_constant() const { return known && factor == 0; }
  auto operator<=>(const Dim&) const = default;
};

using Shape = std::vector<Dim>;

inline bool Same(const Dim& a, const Dim& b) { return a.known && a == b; }

struct Symbol {
  enum class Kind : uint8_t { kAxis, kSum, kFloorDiv, kFloorMod, kMaximum, kBroadcast };
  Kind kind = Kind::kAxis;
  std::vector<Dim> operands;
  Node* node = nullptr;  // kAxis is the size of `axis` of this node's output `port`.
  int port = 0;
  int axis = 0;
  bool is_size = true;  // Never negative.
  int depth = 0;
};

// Every operation gives Dim::Unknown() for what it cannot express.
class Symbols {
 public:
  const Symbol& operator[](int32_t id) const { return symbols_[id]; }

  Dim Axis(Node* node, int port, int axis);
  Dim Add(const Dim& a, const Dim& b);
  Dim Subtract(const Dim& a, const Dim& b) { return Add(a, Multiply(b, -1)); }
  Dim Multiply(const Dim& a, const Dim& b);
  Dim Product(std::span<const Dim> dims);
  Dim ExactQuotient(const Dim& a, const Dim& b);
  Dim FloorDiv(const Dim& a, const Dim& b);
  Dim FloorMod(const Dim& a, const Dim& b);
  Dim AtLeastZero(const Dim& dim);
  Dim Broadcast(const Dim& a, const Dim& b);
  Shape Broadcast(const Shape& a, const Shape& b);

  // Products fold a dim with an offset into a symbol without one. This undoes that.
  Dim Unfold(const Dim& dim) const;

  // A size is never negative, so Reshape cannot take it for -1.
  bool IsSize(const Dim& dim) const;
  void NoteSize(const Dim& dim);

  // Whether arithmetic in int32 is sure to give it without wrapping round: it is near the size of a
  // tensor's axis, or is a quotient or a remainder of such a number.
  bool StaysInInt32(const Dim& dim) const;

 private:
  Dim Intern(Symbol::Kind kind, const std::vector<Dim>& operands, bool is_size);
  Dim Fold(const Dim& dim);
  const Symbol* LoneSymbol(const Dim& dim) const;

  std::vector<Symbol> symbols_ = std::vector<Symbol>(1);
  std::map<std::pair<Symbol::Kind, std::vector<Dim>>, int32_t> interned_;
  std::set<Dim> sizes_;
  std::set<Dim> axes_;  // The sizes of tensors, without their offsets.
};

}  // namespace zentf::ir
