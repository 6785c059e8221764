// Convolutions and pooling.
#include <algorithm>

#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

constexpr int64_t kMaxExtent = schema::Window::kMaxExtent;

// The entries for the spatial axes, of an attribute that has them for the batch and channels too.
template <size_t kAxes>
std::array<int64_t, kAxes> Spatial(const DataFormat& format, std::string_view attribute) {
  std::vector<int64_t> all = format.PerAxis(attribute);
  if (all.empty() && attribute == "dilations") all.assign(kAxes + 2, 1);
  Need(all.size() == kAxes + 2 && std::ranges::min(all) > 0 && std::ranges::max(all) < kMaxExtent,
       kMalformed);
  Need(all.front() == 1 && all.back() == 1, Code::kAttribute,
       StrCat("its ", attribute, " span the batch or the channels"));
  std::array<int64_t, kAxes> spatial;
  std::copy_n(all.begin() + 1, kAxes, spatial.begin());
  return spatial;
}

// Two for each spatial axis.
std::vector<int64_t> PadsOf(const DataFormat& format, std::string_view attribute, size_t axes) {
  std::vector<int64_t> pads = format.PerAxis(attribute, 2);
  if (pads.empty()) pads.resize(2 * axes + 4);
  Need(pads.size() == 2 * axes + 4 && std::ranges::min(pads) >= 0 &&
           std::ranges::max(pads) < kMaxExtent,
       kMalformed);
  Need(pads[0] + pads[1] + pads.end()[-2] + pads.back() == 0, Code::kAttribute,
       StrCat("its ", attribute, " span the batch or the channels"));
  return {pads.begin() + 2, pads.end() - 2};
}

schema::Window WindowOf(const StockNode& node, const DataFormat& format) {
  Need(node.String("filter_format", "HWIO") == "HWIO", Code::kAttribute,
       "its filter_format is not HWIO");
  const std::string_view padding = node.String("padding");
  schema::Window window = {Spatial<2>(format, "strides"), Spatial<2>(format, "dilations")};
  window.same = padding == "SAME";
  if (padding == "EXPLICIT")
    std::ranges::copy(PadsOf(format, "explicit_paddings", 2), window.pads.begin());
  return window;
}

// Sets the two windows of an operation on volumes.
template <typename Operation>
Operation InVolume(const StockNode& node, const DataFormat& format) {
  Operation operation;
  const auto strides = Spatial<3>(format, "strides"), dilations = Spatial<3>(format, "dilations");
  const std::vector<int64_t> pads = PadsOf(format, "padding_list", 3);  // Of a Pad that was fused.
  const bool same = node.String("padding") == "SAME";
  Need(!same || std::ranges::max(pads) == 0, Code::kMalformed,
       "it has both a padding_list and SAME padding");
  operation.across = {{strides[0], 1}, {dilations[0], 1}, {pads[0], pads[1]}, same};
  operation.window = {{strides[1], strides[2]},
                      {dilations[1], dilations[2]},
                      {pads[2], pads[3], pads[4], pads[5]},
                      same};
  return operation;
}

void NeedOneGroup(const Dim& channels, const Dim& in_group) {
  Need(!channels.is_constant() || !in_group.is_constant() || channels == in_group, Code::kAttribute,
       "it has groups");
}

template <schema::Conv::Kind kKind>
Values Conv(Call& call) {
  call.NeedFeature(Feature::kConv);
  const DataFormat format(call, 4);
  const Values operands = {format.Enter(call.Float(0)), call.FloatOrWeight(1)};
  const schema::Conv conv = {kKind, WindowOf(call.node, format), call.precision(), {}};
  Need(
      kKind == schema::Conv::Kind::kOrdinary || conv.window.dilations == schema::Window().dilations,
      Code::kAttribute, "TensorFlow's own kernels disagree on dilated depthwise convolution");
  return {format.Leave(ApplyFusedOps(call, call.builder.Add(conv, operands)))};
}

Values ConvTranspose(Call& call) {
  call.NeedFeature(Feature::kConv);
  const DataFormat format(call, 4);
  Need(ShapeIn(call.inputs[0]) && call.inputs[0]->dim(0) == 4, Code::kUnknownShape,
       "its output shape may lack axes");
  const Value sizes = format.Sizes(call.inputs[0]);
  if (ShapeIn(sizes)) NeedOneGroup(ShapeIn(sizes)->back(), call.inputs[1]->dim(2));
  return {format.Leave(call.builder.Add(schema::ConvTranspose{WindowOf(call.node, format), {}},
                                        {sizes, call.Float(1), format.Enter(call.Float(2))}))};
}

Values Pool(Call& call) {
  call.NeedFeature(Feature::kPool);
  Need(call.node.String("padding") != "EXPLICIT", Code::kAttribute, "its padding is EXPLICIT");
  const bool average = call.node.op == "AvgPool";
  const DataFormat format(call, 4);
  const schema::Pool pool = {average, Spatial<2>(format, "ksize"), WindowOf(call.node, format), {}};
  return {format.Leave(call.builder.Add(pool, {format.Enter(call.Float(0))}))};
}

// See schema/volumes.h.
Value WithDepthInside(Builder& builder, Value filter) {
  return builder.Apply(LayoutKind::kTranspose, {filter, builder.Integers({1, 2, 0, 3, 4})});
}

Values Conv3D(Call& call) {
  call.NeedFeature(Feature::kConv);
  const DataFormat format(call, 5);
  const Values operands = {format.Enter(call.Float(0)),
                           WithDepthInside(call.builder, call.FloatOrWeight(1))};
  auto conv = InVolume<schema::Conv3D>(call.node, format);
  conv.precision = call.precision();
  return {format.Leave(ApplyFusedOps(call, call.builder.Add(conv, operands)))};
}

Values ConvTranspose3D(Call& call) {
  call.NeedFeature(Feature::kConv);
  const DataFormat format(call, 5);
  const Value sizes = format.Sizes(call.inputs[0]);
  if (ShapeIn(sizes) && sizes->dim(0) == 5)
    NeedOneGroup(ShapeIn(sizes)->back(), call.inputs[1]->dim(3));
  return {format.Leave(call.builder.Add(
      InVolume<schema::ConvTranspose3D>(call.node, format),
      {sizes, WithDepthInside(call.builder, call.Float(1)), format.Enter(call.Float(2))}))};
}

Values Pool3D(Call& call) {
  call.NeedFeature(Feature::kPool);
  const DataFormat format(call, 5);
  auto pool = InVolume<schema::Pool3D>(call.node, format);
  pool.average = call.node.op == "AvgPool3D";
  pool.size = Spatial<3>(format, "ksize");
  Need(pool.IsSound(), kMalformed);
  return {format.Leave(call.builder.Add(pool, {format.Enter(call.Float(0))}))};
}

// TensorFlow dilates a convolution by wrapping it in SpaceToBatchND and BatchToSpaceND. This is the
// first of them in full, which goes unused once the second has found it.
Values SpaceToBatch(Call& call) {
  Builder& builder = call.builder;
  const Value x = call.Float(0);
  const Value pads = call.inputs[2];
  const int spatial = x->rank() - 2;
  const auto blocks = IntegersOf(call.inputs[1]);
  Need(blocks && std::ssize(*blocks) == spatial && spatial >= 1 && spatial <= 3 &&
           pads->shape == Shape{spatial, 2},
       Code::kAttribute, "it does not look like a dilation");
  const Value none = builder.Reshape(builder.Integers({0, 0}, pads->dtype), {1, 2});
  const Value all = builder.Apply(LayoutKind::kConcat, {none, pads, none, builder.Integer(0)});
  const Value padded = builder.Apply(LayoutKind::kPad, {x, all});

  Shape split = {x->dim(0)};
  Shape joined = {x->dim(0)};
  Axes inner, outer = {0};
  for (int axis = 1; axis <= spatial; ++axis) {
    const int64_t block = (*blocks)[axis - 1];
    Need(block > 0 && block < kMaxExtent, kMalformed);
    joined[0] = builder.symbols().Multiply(joined[0], block);
    joined.push_back(builder.symbols().FloorDiv(padded->dim(axis), block));
    Need(joined[0].known && joined.back().known, kInvolvedShape);
    split.insert(split.end(), {joined.back(), block});
    inner.push_back(2 * axis);
    outer.push_back(2 * axis - 1);
  }
  split.push_back(x->dim(-1));
  joined.push_back(x->dim(-1));
  inner.insert(inner.end(), outer.begin(), outer.end());
  inner.push_back(2 * spatial + 1);
  const Value parts = builder.Apply(LayoutKind::kReshape, {padded, builder.Integers(split)});
  const Value result = builder.Apply(LayoutKind::kIdentity,
                                     {builder.Reshape(builder.Transpose(parts, inner), joined)});
  call.lowering.space_to_batch()[result] = {x, call.inputs[1], pads};
  return {result};
}

constexpr Reason kUnmatched = {Code::kAttribute, "it does not close a dilated convolution"};

struct Dilated {
  Value input;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
};

// What the SpaceToBatchND that made `batched` and this BatchToSpaceND do together.
Dilated DilationOf(Call& call, Value batched, int rank) {
  const auto found = call.lowering.space_to_batch().find(batched);
  Need(found != call.lowering.space_to_batch().end() && batched->rank() == rank, kUnmatched);
  const auto blocks = IntegersOf(found->second[1]);
  const auto& pads = found->second[2]->elements;
  const auto& crops = call.inputs[2]->elements;
  Need(blocks == IntegersOf(call.inputs[1]) && pads && crops && pads->size() == crops->size(),
       kUnmatched);
  Dilated dilated = {found->second[0], *blocks, {}};
  for (size_t i = 0; i < pads->size(); ++i) {
    const Dim pad = call.builder.symbols().Subtract((*pads)[i], (*crops)[i]);
    Need(pad.is_constant() && pad.offset >= 0 && pad.offset < kMaxExtent, kUnmatched);
    dilated.pads.push_back(pad.offset);
  }
  return dilated;
}

// By the last two axes.
void Dilate(schema::Window& window, const Dilated& dilated) {
  Need(window.Fields() == schema::Window().Fields(), kUnmatched);
  const size_t axes = std::min<size_t>(dilated.dilations.size(), 2);
  std::copy_n(dilated.dilations.rbegin(), axes, window.dilations.rbegin());
  std::copy_n(dilated.pads.rbegin(), 2 * axes, window.pads.rbegin());
}

Value DilateVolume(Call& call, const Node& node) {
  schema::Conv3D conv = *As<schema::Conv3D>(node);
  const Dilated dilated = DilationOf(call, node.inputs[0], 5);
  Dilate(conv.window, dilated);
  Dilate(conv.across, {{}, {dilated.dilations[0], 1}, {dilated.pads[0], dilated.pads[1], 0, 0}});
  call.builder.SetContext(node.name, call.builder.scope());
  return call.builder.Add(conv, {dilated.input, node.inputs[1]});
}

Values BatchToSpace(Call& call) {
  Builder& builder = call.builder;
  Value result = call.Float(0);
  if (As<schema::Conv3D>(result)) return {DilateVolume(call, *result.node)};
  const auto* squeeze = As<schema::Squeeze>(result);  // Conv1D runs on an image of one row.
  if (squeeze) result = result.node->inputs[0];
  const auto* inner = As<schema::Conv>(result);
  Need(inner, kUnmatched);
  Value image = result.node->inputs[0];
  if (squeeze) {
    const Values* expanded = Match(image, LayoutKind::kExpandDims);
    Need(expanded && AxisOf((*expanded)[1], 4) == 1 && squeeze->axes.size() == 1 &&
             (squeeze->axes[0] == 1 || squeeze->axes[0] == -3),
         kUnmatched);
    image = (*expanded)[0];
  }
  const Dilated dilated = DilationOf(call, image, squeeze ? 3 : 4);
  schema::Conv conv = *inner;
  Dilate(conv.window, dilated);
  Value x = dilated.input;
  if (squeeze) x = builder.Apply(LayoutKind::kExpandDims, {x, builder.Integer(1)});
  builder.SetContext(result.node->name, builder.scope());
  const Value whole = builder.Add(conv, {x, result.node->inputs[1]});
  return {squeeze ? builder.Add(*squeeze, {whole}) : whole};
}

constexpr StockOp kWindowOps[] = {
    {"Conv2D", 2, Conv<schema::Conv::Kind::kOrdinary>},
    {"_FusedConv2D", kAnyNumber, Conv<schema::Conv::Kind::kOrdinary>},
    {"DepthwiseConv2dNative", 2, Conv<schema::Conv::Kind::kDepthwise>},
    {"_FusedDepthwiseConv2dNative", kAnyNumber, Conv<schema::Conv::Kind::kDepthwise>},
    {"Conv2DBackpropInput", 3, ConvTranspose},
    {"SpaceToBatchND", 3, SpaceToBatch},
    {"BatchToSpaceND", 3, BatchToSpace},
    {"MaxPool", 1, Pool},
    {"AvgPool", 1, Pool},
    {"Conv3D", 2, Conv3D},
    {"_FusedConv3D", kAnyNumber, Conv3D},
    {"Conv3DBackpropInputV2", 3, ConvTranspose3D},
    {"MaxPool3D", 1, Pool3D},
    {"AvgPool3D", 1, Pool3D},
};

}  // namespace

std::span<const StockOp> WindowOps() { return kWindowOps; }

}  // namespace zentf::lowering
