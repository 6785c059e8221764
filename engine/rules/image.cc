// What comes before a convolution and only it reads is made on the way, block by block: a batch
// norm and activation, a squeeze-and-excite gate, a concatenation of channels. A pooling too reads
// the parts of a concatenation.
#include <algorithm>

#include "engine/rules/rules.h"
#include "engine/schema/operands.h"

namespace zentf::rules {
namespace {

using namespace ir;

// A densely connected block has a part for each of its layers.
constexpr size_t kMaxParts = 64;

bool IsImage(Value value) { return value->rank() == 4 && value->dtype == DType::kFloat; }

bool JoinsChannels(const Node& node) {
  return Is(node, LayoutKind::kConcat) && AxisOf(node.inputs.back(), 4) == 3 &&
         std::all_of(node.inputs.begin(), node.inputs.end() - 1, IsImage);
}

// Through nested concatenations, from left to right.
Values PartsOf(Value value) {
  Values parts = {value};
  for (size_t i = 0; i < parts.size();) {
    const Node& node = *parts[i].node;
    if (JoinsChannels(node) && node.scope == value.node->scope &&
        parts.size() + node.inputs.size() - 2 <= kMaxParts && node.inputs.size() > 2) {
      const auto at = parts.erase(parts.begin() + static_cast<ptrdiff_t>(i));
      parts.insert(at, node.inputs.begin(), node.inputs.end() - 1);
    } else {
      ++i;
    }
  }
  return parts;
}

bool ReadsOnlyAsImage(const Node& node, Value image) {
  return node.inputs[0] == image && node.scope == image.node->scope &&
         std::count(node.inputs.begin(), node.inputs.end(), image) == 1;
}

// A Quantise reads its image as a convolution does.
bool ConvolvesOnly(const Node& node, Value image) {
  const auto is_plain = [](const auto* reader) {
    return reader && reader->parts == 1 && reader->prologue.empty();
  };
  return (is_plain(As<schema::Conv>(node)) || is_plain(As<schema::Quantise>(node))) &&
         ReadsOnlyAsImage(node, image);
}

bool PoolsOnly(const Node& node, Value image) {
  const auto* pool = As<schema::Pool>(node);
  return pool && pool->parts == 1 && ReadsOnlyAsImage(node, image);
}

// If `value` is a formula that only a convolution reads: its first input of full size. Else -1.
int PrologueInput(Value value) {
  const Node* reader = SoleUser(value);
  if (!As<schema::Elementwise>(value) || !reader || !ConvolvesOnly(*reader, value)) return -1;
  const Values& inputs = value.node->inputs;
  const auto full = std::find_if(inputs.begin(), inputs.end(), [&](Value input) {
    return IsImage(input) && !IsSmaller(input, value);
  });
  return full != inputs.end() ? static_cast<int>(full - inputs.begin()) : -1;
}

// Reading parts is a little slower, so it pays only if the whole need then never exist.
bool AllCanReadParts(Value whole) {
  return std::all_of(whole->users.begin(), whole->users.end(), [&](Node* user) {
    if (JoinsChannels(*user) || ConvolvesOnly(*user, whole) || PoolsOnly(*user, whole)) return true;
    const int image = user->outputs.size() == 1 ? PrologueInput(user->output()) : -1;
    return image >= 0 && user->inputs[image] == whole;
  });
}

Values PartsFor(const Node& reader, Value whole) {
  const bool in_parts =
      whole.node->scope == reader.scope && JoinsChannels(*whole.node) && AllCanReadParts(whole);
  return in_parts ? PartsOf(whole) : Values{whole};
}

template <typename Reader>
Value WithImageFused(Builder& builder, Node& node, Reader reader) {
  const auto layer = OperandsOf(reader, std::span<const Value>(node.inputs)).layer;
  Values operands = {node.inputs[0]};  // Of the prologue.
  if (const int image = PrologueInput(operands[0]); image >= 0) {
    reader.prologue = As<schema::Elementwise>(operands[0])->formula;
    operands = operands[0].node->inputs;
    std::swap(operands[0], operands[image]);
    for (Instruction& instruction : reader.prologue) {
      for (Operand& operand : instruction.operands) {
        if (operand == Operand::Input(0) || operand == Operand::Input(image)) {
          operand.index = image - operand.index;
        }
      }
    }
  }
  const Values parts = PartsFor(node, operands[0]);
  if (parts[0] == node.inputs[0]) return {};
  reader.parts = static_cast<int32_t>(parts.size());
  const schema::ConvOperands<const Value> fused = {parts[0], layer, std::span(parts).subspan(1),
                                                   std::span(operands).subspan(1)};
  return builder.AddLike(reader, fused.List(), {node.output()}).output();
}

}  // namespace

// Pool(Concat(parts)) -> Pool(parts)
Value PoolParts(Builder& builder, Node& node) {
  if (node.inputs.empty() || !PoolsOnly(node, node.inputs[0])) return {};
  const Values parts = PartsFor(node, node.inputs[0]);
  if (parts.size() == 1) return {};
  schema::Pool pool = *As<schema::Pool>(node);
  const schema::PoolOperands<const Value> operands = {
      parts[0], OperandsOf(pool, std::span<const Value>(node.inputs)).epilogue,
      std::span(parts).subspan(1)};
  pool.parts = static_cast<int32_t>(parts.size());
  return builder.AddLike(pool, operands.List(), {node.output()}).output();
}

// Conv(f(Concat(parts))) -> Conv(parts) with the prologue f. The same for a Quantise.
Value FuseImage(Builder& builder, Node& node) {
  if (node.inputs.empty() || !ConvolvesOnly(node, node.inputs[0])) return {};
  const auto* conv = As<schema::Conv>(node);
  return conv ? WithImageFused(builder, node, *conv)
              : WithImageFused(builder, node, *As<schema::Quantise>(node));
}

// Concat(Concat(a, b), c) -> Concat(a, b, c)
Value FlattenChannels(Builder& builder, Node& node) {
  if (!JoinsChannels(node)) return {};
  Values inputs = PartsOf(node.output());
  if (inputs.size() < node.inputs.size()) return {};
  inputs.push_back(node.inputs.back());
  return builder.AddLike(*node.operation, inputs, {node.output()}).output();
}

}  // namespace zentf::rules
