// There are many ways to spell the halves of a byte, so the arithmetic is tried on all 256.
#include "engine/rules/nibbles.h"

#include <array>

#include "engine/ir/cut.h"

namespace zentf::rules {
namespace {

using namespace ir;

constexpr int kMostNodes = 64;

using Outcomes = std::array<int64_t, 256>;  // By the bits of the byte.

std::optional<int64_t> Apply(IntegerKind kind, int64_t a, int64_t b) {
  if (kind == IntegerKind::kAdd) return a + b;
  if (kind == IntegerKind::kSub) return a - b;
  if (kind == IntegerKind::kBitwiseAnd) return a & b;
  if (kind == IntegerKind::kBitwiseXor) return a ^ b;
  if (kind == IntegerKind::kRightShift && b >= 0 && b < 8) return a >> b;
  if (kind == IntegerKind::kLeftShift && b >= 0 && b < 8) return a * (1 << b);
  return std::nullopt;
}

int64_t Wrapped(int64_t value, DType dtype) {
  if (dtype == DType::kInt8) return static_cast<int8_t>(value);
  return dtype == DType::kUInt8 ? static_cast<uint8_t>(value) : static_cast<int32_t>(value);
}

// `value` must be made of constants and of one tensor of bytes, which is `source` once that is set.
std::optional<Outcomes> Evaluate(Value value, Value& source, int& visited) {
  if (++visited > kMostNodes || (!IsByte(value->dtype) && value->dtype != DType::kInt32))
    return std::nullopt;
  const Values& inputs = value.node->inputs;
  std::optional<Outcomes> outcomes = Outcomes();
  const auto* integer = As<schema::Integer>(value);
  if (const std::optional<float> scalar = ScalarOf(value)) {
    outcomes->fill(static_cast<int64_t>(*scalar));
  } else if (As<schema::Cast>(value)) {
    outcomes = Evaluate(inputs[0], source, visited);
  } else if (integer && inputs.size() == 2) {
    const std::optional<Outcomes> a = Evaluate(inputs[0], source, visited);
    const std::optional<Outcomes> b = a ? Evaluate(inputs[1], source, visited) : a;
    for (int bits = 0; bits < 256; ++bits) {
      const std::optional<int64_t> result =
          b ? Apply(integer->kind, (*a)[bits], (*b)[bits]) : std::nullopt;
      if (!result) return std::nullopt;
      (*outcomes)[bits] = *result;
    }
  } else if (IsByte(value->dtype) && (!source || source == value)) {
    source = value;
    for (int bits = 0; bits < 256; ++bits) (*outcomes)[bits] = bits;
  } else {
    return std::nullopt;
  }
  for (int bits = 0; bits < 256 && outcomes; ++bits)
    (*outcomes)[bits] = Wrapped((*outcomes)[bits], value->dtype);
  return outcomes;
}

// Of a tensor that has the halves along `axis`.
std::optional<Nibbles> MatchAlong(Builder& builder, Value value, int axis) {
  const Dim count = value->dim(axis);
  if (const std::optional<Cut> cut = CutOf(builder, value)) {
    if (cut->axis != axis || cut->begin != 0 || cut->drops_axis) return std::nullopt;
    value = cut->source;
  }
  if (!IsView(builder, *value.node) || !count.is_constant()) return std::nullopt;
  const Value both = value.node->inputs[0];
  const auto* pack = As<schema::Pack>(both);
  if (!pack || both.node->inputs.size() != 2 || both->rank() != value->rank() + 1 ||
      (pack->axis + both->rank()) % both->rank() != axis + 1) {
    return std::nullopt;
  }
  Value bytes;
  int visited = 0;
  const std::optional<Outcomes> low = Evaluate(both.node->inputs[0], bytes, visited),
                                high = Evaluate(both.node->inputs[1], bytes, visited);
  Shape halved = *value->shape;
  halved[axis] = (count.offset + 1) / 2;
  if (!low || !high || !bytes || bytes->shape != halved) return std::nullopt;
  const int sign = (*low)[8] < 0 ? 8 : 0;
  for (int bits = 0; bits < 256; ++bits) {
    if ((*low)[bits] != (bits % 16 ^ sign) - sign || (*high)[bits] != (bits / 16 ^ sign) - sign)
      return std::nullopt;
  }
  return Nibbles{bytes, sign != 0};
}

}  // namespace

std::optional<Nibbles> MatchNibbles(Builder& builder, Value value) {
  if (value->rank() < 1) return std::nullopt;
  const std::optional<Axes> back = PermutationOf(*value.node);
  if (!back) return MatchAlong(builder, value, value->rank() - 1);
  std::optional<Nibbles> nibbles = MatchAlong(builder, value.node->inputs[0], back->back());
  const std::optional<Axes> forth = nibbles ? PermutationOf(*nibbles->bytes.node) : std::nullopt;
  if (!forth || Compose(*forth, *back) != IdentityPermutation(value->rank())) return std::nullopt;
  nibbles->bytes = nibbles->bytes.node->inputs[0];
  return nibbles;
}

}  // namespace zentf::rules
