// Layers in integers, for tensors whose ranges the model or a calibration gives.
//
//   FakeQuant -> Conv(FakeQuant(filter)) -> Relu -> FakeQuant -> Conv ...
//
// MultiplyCodes turns each FakeQuant before a convolution into Cast(Quantise(x)), and has the
// convolution read the Quantise with a packed filter. The Cast serves all other readers, until
// ReadCodes lets those that can read codes skip it. Once the Relu is an epilogue, FuseQuantise has
// the first convolution write the codes itself, and no float is left between the two.
#include <algorithm>
#include <optional>

#include "engine/rules/byte_gains.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// Of elementwise nodes between a layer and its FakeQuant.
constexpr int kMostTailNodes = 12;

struct OnLevels {
  Quantisation quantisation;
  Value levels;  // They depend on weights alone.
};

// The codes that were cast to give `floats`, or null.
Value CastCodes(Value floats) {
  const bool is_cast = As<schema::Cast>(floats) && floats.node->inputs[0]->dtype == DType::kCodes;
  return is_cast ? floats.node->inputs[0] : Value();
}

bool IsMaxPool(const Node& node) {
  const auto* pool = As<schema::Pool>(node);
  return pool && !pool->average && node.inputs[0]->rank() == 4;
}

bool JoinsLastAxes(const Node& node) {
  return Is(node, LayoutKind::kConcat) && node.outputs[0].rank() == 4 &&
         AxisOf(node.inputs.back(), 4) == 3;
}

// It sees through what only moves or selects values: views, transposes, padding and max pooling.
// The levels' codes fit a byte.
std::optional<OnLevels> LevelsBehind(Builder& builder, Value floats) {
  bool keeps_channels = true;
  while (true) {
    const Node& node = *floats.node;
    std::optional<OnLevels> found;
    if (const auto* fake = As<schema::FakeQuant>(node))
      found = {fake->quantisation, node.inputs[1]};
    if (const auto* quantise = As<schema::Quantise>(node))
      found = {quantise->quantisation, node.inputs[1]};
    if (found) {
      const bool serves = found->quantisation.FitsBytes() && IsFixed(found->levels) &&
                          (keeps_channels || !found->quantisation.per_channel);
      return serves ? found : std::nullopt;
    }
    if (IsView(builder, node)) {
      keeps_channels &= Same(floats->dim(-1), node.inputs[0]->dim(-1));
    } else if (Is(node, LayoutKind::kTranspose) || Is(node, LayoutKind::kPad)) {
      keeps_channels = false;
    } else if (!IsMaxPool(node) && !CastCodes(floats)) {
      return std::nullopt;
    }
    floats = node.inputs[0];
  }
}

// The input of the FakeQuant that gives `floats` their levels, or a Cast of codes if that is
// nearer.
Value Unrounded(Value floats) {
  while (!CastCodes(floats) && !As<schema::FakeQuant>(floats)) floats = floats.node->inputs[0];
  return CastCodes(floats) ? floats : floats.node->inputs[0];
}

// Whether `floats` come from codes by a layer, by elementwise arithmetic or by a concatenation.
bool FollowsCodes(Value floats) {
  for (int nodes = 0; nodes < kMostTailNodes; ++nodes) {
    if (!OpcodeOf(*floats.node) && !JoinsLastAxes(*floats.node)) break;
    const Values& inputs = floats.node->inputs;
    const auto data = std::ranges::find_if_not(inputs, IsFixed);
    if (data == inputs.end()) return false;
    floats = *data;
  }
  return CastCodes(floats) ||
         (As<schema::Conv>(floats) && floats.node->inputs[0]->dtype == DType::kCodes);
}

// Quantise(Concat(a, b)) -> Quantise(Concat(Cast(Quantise(a)), b)), so that a's layer writes codes.
void QuantiseParts(Builder& builder, Node& concat, const OnLevels& whole) {
  int64_t first = 0;
  for (size_t i = 0; i + 1 < concat.inputs.size(); ++i) {
    const Value part = concat.inputs[i];
    if (!part->dim(3).is_constant()) return;
    const int64_t channels = part->dim(3).offset;
    if (part->rank() == 4 && SoleUser(part) && !CastCodes(part) && FollowsCodes(part)) {
      const Value levels = !whole.quantisation.per_channel
                               ? whole.levels
                               : builder.Apply(LayoutKind::kSlice,
                                               {whole.levels, builder.Integers({0, first}),
                                                builder.Integers({int64_t{kLevelRows}, channels})});
      const Value codes = builder.Add(schema::Quantise{whole.quantisation}, {part, levels});
      builder.SetInput(concat, i, builder.Add(schema::Cast{DType::kFloat}, {codes}));
    }
    first += channels;
  }
}

// The layer's filter as integers, or null if that is neither asked for nor exact.
Value PackedFilter(Builder& builder, const schema::Conv& conv, Value filter,
                   const OnLevels& image) {
  const Dim depth =
      builder.symbols().Product(Shape{filter->dim(0), filter->dim(1), filter->dim(2)});
  if (!depth.is_constant() || depth.offset < 1 || depth.offset > kMostSymmetricDepth ||
      !filter->dim(3).is_constant() || filter->dim(3).offset < 1) {
    return {};
  }
  schema::PackFilter pack = {image.quantisation, conv.window.dilations[1] > 1};
  Values inputs = {filter, image.levels};
  const std::optional<OnLevels> own = LevelsBehind(builder, filter);
  if (own && !own->quantisation.IsOptional() && !image.quantisation.per_channel) {
    pack.has_levels = true;
    pack.filter = own->quantisation;
    inputs.push_back(own->levels);
  } else if (!conv.precision.integers && !image.quantisation.IsOptional()) {
    return {};
  }
  const Value packed = builder.Add(pack, inputs);
  return IsFixed(packed) ? packed : Value();
}

// Gives the codes of an NHWC image that has levels behind it. Where it can, it replaces the node
// that rounded the image, whose other readers then get a Cast of the codes. It changes the context.
Value ReplaceByCodes(Builder& builder, Value image) {
  // The executor moves only plain tensors into a loop or a branch.
  const bool is_at_top = builder.scope() == builder.top();
  if (const Value codes = CastCodes(image); codes && is_at_top) return codes;
  const OnLevels on = LevelsBehind(builder, image).value();
  Node& maker = *image.node;
  const schema::Quantise quantise = {on.quantisation};
  if (!is_at_top || maker.scope != builder.top() ||
      (!As<schema::FakeQuant>(maker) && !IsMaxPool(maker))) {
    return builder.Add(quantise, {image, on.levels});
  }
  Value codes;
  if (IsMaxPool(maker)) {
    const Value before = ReplaceByCodes(builder, maker.inputs[0]);
    builder.SetContext(maker.name, maker.scope);
    codes = builder.Add(*maker.operation, {before});
  } else {
    builder.SetContext(maker.name, maker.scope);
    const Value unrounded = maker.inputs[0];
    if (JoinsLastAxes(*unrounded.node) && SoleUser(unrounded) &&
        unrounded.node->scope == maker.scope)
      QuantiseParts(builder, *unrounded.node, on);
    codes = builder.Add(quantise, {unrounded, on.levels});
  }
  builder.Replace(image, builder.Add(schema::Cast{DType::kFloat}, {codes}));
  return codes;
}

}  // namespace

// FakeQuant(Transpose(FakeQuant(x))) -> Transpose(FakeQuant(x)), if both have the same levels. A
// QDQ file rounds again after every op that only moves values. The other kinds do not promise that
// a level is rounded to itself.
Value DropRepeatedRounding(Builder& builder, Node& node) {
  const auto* fake = As<schema::FakeQuant>(node);
  if (!fake || fake->quantisation.kind != Quantisation::Kind::kAffine) return {};
  const std::optional<OnLevels> before = LevelsBehind(builder, node.inputs[0]);
  if (!before || before->quantisation.Fields() != fake->quantisation.Fields()) return {};
  const Node &own = *node.inputs[1].node, &earlier = *before->levels.node;
  const bool are_same = As<schema::FindLevels>(own) && As<schema::FindLevels>(earlier) &&
                        own.inputs == earlier.inputs;
  return are_same ? node.inputs[0] : Value();
}

// FakeQuant(MaxPool(x)) -> MaxPool(FakeQuant(x)), since rounding keeps zeros and the order of
// values. So does a ReLU between the two, which is where TensorFlow's own optimiser moves one.
Value RaiseFakeQuant(Builder& builder, Node& node) {
  if (!As<schema::FakeQuant>(node) || !LevelsBehind(builder, node.output())) return {};
  const Node& before = *node.inputs[0].node;
  const bool clamps = Is(before, Opcode::kRelu) || Is(before, Opcode::kRelu6);
  const Value pooled = clamps ? before.inputs[0] : node.inputs[0];
  const Node& pool = *pooled.node;
  if (!IsMaxPool(pool) || !SoleUser(node.inputs[0]) || !SoleUser(pooled) ||
      !SoleUser(pool.inputs[0]) || pool.scope != node.scope || LevelsBehind(builder, pooled)) {
    return {};
  }
  const Value image = clamps ? builder.Add(*before.operation, {pool.inputs[0]}) : pool.inputs[0];
  const Value rounded = builder.Add(*node.operation, {image, node.inputs[1]});
  builder.SetContext(pool.name, pool.scope);
  return builder.Add(*pool.operation, {rounded});
}

// MatMul(a, b) -> a 1x1 Conv over a row of pixels, if both lie on levels.
Value ConvolveRoundedProduct(Builder& builder, Node& node) {
  const auto* matmul = As<schema::MatMul>(node);
  if (!matmul || matmul->transpose_a) return {};
  const Value a = node.inputs[0];
  Value b = node.inputs[1];
  if (a->rank() < 2 || (matmul->matrices_only && a->rank() != 2) || b->rank() != 2 || !IsFixed(b) ||
      matmul->same_batch || node.owns_dims) {
    return {};
  }
  const std::optional<OnLevels> of_a = LevelsBehind(builder, a);
  if (!of_a || of_a->quantisation.IsOptional() || of_a->quantisation.per_channel ||
      !LevelsBehind(builder, b))
    return {};
  if (matmul->transpose_b) b = builder.Transpose(b, {1, 0});
  const Dim depth = b->dim(0);
  if (!depth.is_constant() || depth.offset < 1 || !Same(a->dim(-1), depth) ||
      !LevelsBehind(builder, b))
    return {};
  const Dim rows = builder.symbols().Product(Shape(a->shape->begin(), a->shape->end() - 1));
  if (!rows.known) return {};
  const Value product = builder.Add(
      schema::Conv{.window = {}, .precision = matmul->precision, .epilogue = {}},
      {builder.Reshape(a, {1, 1, rows, depth}), builder.Reshape(b, {1, 1, depth, b->dim(1)})});
  return builder.Reshape(product, *node.output()->shape);
}

// FakeQuant(x) -> Cast(Quantise(x)), if x comes from codes. Its layer then writes codes too,
// whoever reads them.
Value StayInCodes(Builder& builder, Node& node) {
  const auto* fake = As<schema::FakeQuant>(node);
  if (fake && !fake->quantisation.IsOptional() && node.scope == builder.top() &&
      node.output()->rank() == 4 && LevelsBehind(builder, node.output()) &&
      FollowsCodes(node.inputs[0])) {
    ReplaceByCodes(builder, node.output());
  }
  return {};
}

// Conv(FakeQuant(x), filter) -> Conv(Quantise(x), PackFilter(filter))
Value MultiplyCodes(Builder& builder, Node& node) {
  const auto* conv = As<schema::Conv>(node);
  if (!conv || node.inputs[0]->rank() != 4 || IsFixed(node.inputs[0])) return {};
  const Value image = node.inputs[0];
  Value filter = node.inputs[1];
  const std::optional<OnLevels> on = LevelsBehind(builder, image);
  if (!on || filter->rank() != 4 || !IsFixed(filter)) return {};
  if (on->quantisation.IsOptional() &&
      !GainsFromBytes(builder, node, FollowsCodes(Unrounded(image))))
    return {};
  if (conv->kind == schema::Conv::Kind::kDepthwise) {
    if (filter->dim(3) != 1) return {};
  } else {
    // Unknown channels are checked by the step.
    if (image->dim(3).is_constant() && image->dim(3) != filter->dim(2)) return {};
    filter = PackedFilter(builder, *conv, filter, *on);
    if (!filter) return {};
  }
  const Value codes = ReplaceByCodes(builder, image);
  builder.SetContext(node.name, node.scope);
  return builder.AddLike(*conv, {codes, filter}, {node.output()}).output();
}

// A calibrated range that no layer has taken up costs no accuracy.
Value DropOptionalRounding(Builder& /*builder*/, Node& node) {
  const auto* fake = As<schema::FakeQuant>(node);
  return fake && fake->quantisation.IsOptional() ? node.inputs[0] : Value();
}

// Reader(Cast(codes)) -> Reader(codes), where that saves a pass over floats.
Value ReadCodes(Builder& builder, Node& node) {
  const bool is_conv = As<schema::Conv>(node) && node.inputs[0]->dtype == DType::kCodes;
  if (!is_conv && !As<schema::Quantise>(node)) return {};
  for (size_t i = 0; i < node.inputs.size() && node.scope == builder.top(); ++i) {
    if (const Value codes = CastCodes(node.inputs[i])) builder.SetInput(node, i, codes);
  }
  return {};
}

// Quantise(Conv(codes)) -> a Conv that writes codes
Value FuseQuantise(Builder& builder, Node& node) {
  const auto* quantise = As<schema::Quantise>(node);
  if (!quantise || !SoleUser(node.inputs[0])) return {};
  const Node& maker = *node.inputs[0].node;
  if (!As<schema::Conv>(maker) || maker.inputs[0]->dtype != DType::kCodes ||
      maker.scope != node.scope)
    return {};
  schema::Conv conv = *As<schema::Conv>(maker);
  conv.quantises = true;
  conv.quantisation = quantise->quantisation;
  Values inputs = maker.inputs;
  inputs.push_back(node.inputs[1]);
  builder.SetContext(maker.name, maker.scope);
  return builder.AddLike(conv, inputs, {node.output()}).output();
}

}  // namespace zentf::rules
