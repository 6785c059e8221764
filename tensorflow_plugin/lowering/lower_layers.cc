// Products, convolutions, pooling, resizing, reductions and norms.
#include <algorithm>
#include <cstring>

#include "tensorflow_plugin/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

constexpr int64_t kMaxExtent = schema::Window::kMaxExtent;

bool MayRound(const Call& call) {
  return call.narrow == DType::kBFloat16 || call.lowering.facts().precision().bfloat16;
}

// A float holds every sum that an int32 does, to the nearest. So where the product of bytes is only
// ever cast to floats, it need not be an int32 on the way.
bool IsOnlyCastToFloats(const Call& call) {
  const StockGraph& graph = call.lowering.facts().graph();
  const auto casts = [&](Use use) {
    return use.index == kControl ||
           (graph[use.node].op == "Cast" && IsFloating(graph[use.node].Type("DstT")));
  };
  return call.node.Type("Tout") == DType::kInt32 && std::ranges::all_of(call.node.uses, casts) &&
         !call.lowering.facts()[graph.Find(call.node.name)].preserved;
}

Values MatMul(Call& call) {
  const StockNode& node = call.node;
  if (call.inputs.size() == 2 && IsByte(call.inputs[0]->dtype) && IsByte(call.inputs[1]->dtype)) {
    Need(IsOnlyCastToFloats(call), "its integer result is not only cast to floats");
    NeedFeature(Feature::kMatMul);
    Builder& builder = call.builder;
    const Value sums = builder.Add(
        schema::MatMul{
            .transpose_a = node.Bool("adj_x"), .transpose_b = node.Bool("adj_y"), .epilogue = {}},
        {builder.Apply(Opcode::kCopy, {call.inputs[0]}),
         builder.Apply(Opcode::kCopy, {call.inputs[1]})});
    return {builder.Cast(sums, DType::kInt32)};
  }
  const Values operands = {call.Float(0), call.FloatOrWeight(1)};
  schema::MatMul matmul = ProductFor(call);
  matmul.matrices_only = node.Is({"MatMul", "_FusedMatMul"});
  matmul.transpose_a = node.Bool(matmul.matrices_only ? "transpose_a" : "adj_x");
  matmul.transpose_b = node.Bool(matmul.matrices_only ? "transpose_b" : "adj_y");
  const DType dtype = call.inputs[0]->dtype;
  Need(call.inputs[1]->dtype == dtype && node.Type("Tout", dtype) == dtype, "it mixes types");
  return {ApplyFusedOps(call, call.builder.Add(matmul, operands))};
}

// The entries for the height and the width of an attribute that has one for each NHWC axis.
std::array<int64_t, 2> Spatial(const StockNode& node, std::string_view attribute) {
  const std::vector<int64_t> all = node.Ints(attribute);
  if (all.empty() && attribute == "dilations") return {1, 1};
  Need(all.size() == 4 && all[0] == 1 && all[3] == 1, "it slides over the batch or the channels");
  Need(std::min(all[1], all[2]) > 0 && std::max(all[1], all[2]) < kMaxExtent, "it is malformed");
  return {all[1], all[2]};
}

schema::Window WindowOf(const StockNode& node) {
  Need(node.String("data_format", "NHWC") == "NHWC", "its channels are not last");
  Need(node.String("filter_format", "HWIO") == "HWIO", "its filter has another layout");
  const std::string_view padding = node.String("padding");
  schema::Window window = {Spatial(node, "strides"), Spatial(node, "dilations")};
  window.same = padding == "SAME";
  if (padding == "EXPLICIT") {
    const std::vector<int64_t> pads = node.Ints("explicit_paddings");
    const auto valid = [](int64_t pad) { return pad >= 0 && pad < kMaxExtent; };
    Need(pads.size() == 8 && std::all_of(pads.begin(), pads.end(), valid) &&
             pads[0] + pads[1] + pads[6] + pads[7] == 0,
         "it pads the batch or the channels");
    std::copy_n(pads.begin() + 2, 4, window.pads.begin());
  }
  return window;
}

template <schema::Conv::Kind kKind>
Values Conv(Call& call) {
  NeedFeature(Feature::kConv);
  const Values operands = {call.Float(0), call.FloatOrWeight(1)};
  const schema::Conv conv = {kKind, WindowOf(call.node), MayRound(call), {}};
  Need(
      kKind == schema::Conv::Kind::kOrdinary || conv.window.dilations == schema::Window().dilations,
      "TensorFlow's own kernels disagree on dilated depthwise convolution");
  return {ApplyFusedOps(call, call.builder.Add(conv, operands))};
}

Values ConvTranspose(Call& call) {
  NeedFeature(Feature::kConv);
  const Value sizes = call.inputs[0];
  Need(ShapeIn(sizes) && sizes->dim(0) == 4, "its output shape may lack axes");
  const Dim channels = (*ShapeIn(sizes))[3];
  const Dim in_group = call.inputs[1]->dim(2);
  Need(!channels.is_constant() || !in_group.is_constant() || channels == in_group, "it has groups");
  return {call.builder.Add(schema::ConvTranspose{WindowOf(call.node), {}},
                           {sizes, call.Float(1), call.Float(2)})};
}

Values Pool(Call& call) {
  NeedFeature(Feature::kPool);
  Need(call.node.String("padding") != "EXPLICIT", "its padding is explicit");
  const bool average = call.node.op == "AvgPool";
  return {
      call.builder.Add(schema::Pool{average, Spatial(call.node, "ksize"), WindowOf(call.node), {}},
                       {call.Float(0)})};
}

Values Resize(Call& call) {
  NeedFeature(Feature::kResize);
  const schema::Resize resize = {call.node.op == "ResizeNearestNeighbor",
                                 call.node.Bool("align_corners"),
                                 call.node.Bool("half_pixel_centers"),
                                 {}};
  Need(!resize.align_corners || !resize.half_pixel_centers, "its options exclude each other");
  Need(call.inputs[1]->dtype == DType::kInt32, "it is malformed");
  const Value result = call.builder.Add(resize, {call.Float(0), call.inputs[1]});
  if (!resize.nearest)
    call.narrow = DType::kFloat;  // Interpolation gives float32, whatever it is given.
  return {result};
}

// TensorFlow dilates a convolution by wrapping it in SpaceToBatchND and BatchToSpaceND. This is the
// first of them in full, which goes unused once the second has found it.
Values SpaceToBatch(Call& call) {
  Builder& builder = call.builder;
  const Value x = call.Float(0);
  const Value pads = call.inputs[2];
  const int spatial = x->rank() - 2;
  const auto blocks = IntegersOf(call.inputs[1]);
  Need(blocks && std::ssize(*blocks) == spatial && (spatial == 1 || spatial == 2) &&
           pads->shape == Shape{spatial, 2},
       "it does not look like a dilation");
  const Value none = builder.Reshape(builder.Integers({0, 0}, pads->dtype), {1, 2});
  const Value all = builder.Apply(LayoutKind::kConcat, {none, pads, none, builder.Integer(0)});
  const Value padded = builder.Apply(LayoutKind::kPad, {x, all});

  Shape split = {x->dim(0)};
  Shape joined = {x->dim(0)};
  Axes inner, outer = {0};
  for (int axis = 1; axis <= spatial; ++axis) {
    const int64_t block = (*blocks)[axis - 1];
    Need(block > 0 && block < kMaxExtent, "it is malformed");
    joined[0] = builder.symbols().Multiply(joined[0], block);
    joined.push_back(builder.symbols().FloorDiv(padded->dim(axis), block));
    Need(joined[0].known && joined.back().known, "its shape is too involved");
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

Values BatchToSpace(Call& call) {
  constexpr std::string_view kUnmatched = "it does not close a dilated convolution";
  Builder& builder = call.builder;
  Value result = call.Float(0);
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
  const auto found = call.lowering.space_to_batch().find(image);
  schema::Conv conv = *inner;
  Need(found != call.lowering.space_to_batch().end() && image->rank() == (squeeze ? 3 : 4) &&
           conv.window.Fields() == schema::Window().Fields(),
       kUnmatched);
  const auto blocks = IntegersOf(found->second[1]);
  const auto& pads = found->second[2]->elements;
  const auto& crops = call.inputs[2]->elements;
  Need(blocks == IntegersOf(call.inputs[1]) && pads && crops && pads->size() == crops->size(),
       kUnmatched);
  std::copy(blocks->rbegin(), blocks->rend(), conv.window.dilations.rbegin());
  for (size_t i = 0; i < pads->size(); ++i) {
    const Dim pad = builder.symbols().Subtract((*pads)[i], (*crops)[i]);
    Need(pad.is_constant() && pad.offset >= 0 && pad.offset < kMaxExtent, kUnmatched);
    conv.window.pads[4 - pads->size() + i] = pad.offset;
  }
  Value x = found->second[0];
  if (squeeze) x = builder.Apply(LayoutKind::kExpandDims, {x, builder.Integer(1)});
  builder.SetContext(result.node->name, builder.scope());
  const Value dilated = builder.Add(conv, {x, result.node->inputs[1]});
  return {squeeze ? builder.Add(*squeeze, {dilated}) : dilated};
}

Values Softmax(Call& call) {
  NeedFeature(Feature::kSoftmax);
  return {call.builder.Add(schema::Softmax{}, {call.Float(0)})};
}

Values LogSoftmax(Call& call) {
  NeedFeature(Feature::kSoftmax);
  Builder& builder = call.builder;
  const auto over_row = [&](schema::Reduce::Kind kind, Value value) {
    return builder.Add(schema::Reduce{kind, -1, 1, true}, {value});
  };
  const Value x = call.Float(0);
  const Value shifted = builder.Apply(Opcode::kSub, {x, over_row(schema::Reduce::Kind::kMax, x)});
  const Value sum = over_row(schema::Reduce::Kind::kSum, builder.Apply(Opcode::kExp, {shifted}));
  return {builder.Apply(Opcode::kSub, {shifted, builder.Apply(Opcode::kLog, {sum})})};
}

Value ReduceFloats(Call& call, schema::Reduce::Kind kind, Value x) {
  std::optional<std::vector<int64_t>> axes = IntegersOf(call.inputs[1]);
  Need(axes && !axes->empty(), "its axes are not constant");
  const int rank = x->shape ? x->rank() : 1 << 8;
  for (int64_t& axis : *axes) {
    Need(axis >= -rank && axis < rank, "an axis is out of range");
    if (axis >= 0 && x->shape) axis -= rank;
  }
  std::sort(axes->begin(), axes->end());
  Need(std::adjacent_find(axes->begin(), axes->end()) == axes->end(), "it names an axis twice");
  // One step for each run of adjacent axes. Those that count from the end keep their numbers.
  const auto apart = [](int64_t a, int64_t b) { return b != a + 1 || b == 0; };
  Value result = x;
  for (auto first = axes->begin(); first != axes->end();) {
    auto end = std::adjacent_find(first, axes->end(), apart);
    Need(end == axes->end() || axes->back() < 0, "its rank is not known");
    if (end != axes->end()) ++end;
    const schema::Reduce reduce = {kind, static_cast<int32_t>(*first),
                                   static_cast<int32_t>(end - first), call.node.Bool("keep_dims")};
    result = call.builder.Add(reduce, {result});
    first = end;
  }
  return result;
}

Values Mean(Call& call) { return {ReduceFloats(call, schema::Reduce::Kind::kMean, call.Float(0))}; }

template <schema::Fold::Kind kKind>
Values Reduce(Call& call) {
  Builder& builder = call.builder;
  Need(!IsByte(call.inputs[0]->dtype), "we do not handle its type");
  if (!IsFloating(call.inputs[0]->dtype))
    return {builder.Add(schema::Fold{kKind, call.node.Bool("keep_dims")}, call.inputs)};
  using enum schema::Reduce::Kind;
  if (kKind != schema::Fold::Kind::kMin)
    return {ReduceFloats(call, kKind == schema::Fold::Kind::kSum ? kSum : kMax, call.Float(0))};
  const Value most = ReduceFloats(call, kMax, builder.Apply(Opcode::kNeg, {call.Float(0)}));
  return {builder.Apply(Opcode::kNeg, {most})};
}

Value Normalise(Call& call, int axes, float default_epsilon) {
  NeedFeature(Feature::kNorm);
  const float epsilon = call.node.Float("epsilon", default_epsilon);
  return call.builder.Add(schema::Norm{true, false, -axes, axes, epsilon, {}}, {call.Float(0)});
}

// Grappler turns a Fill of a known shape into a Const.
bool IsFilledWith(const Call& call, size_t index, float element) {
  const int id = call.node.inputs[index].node;
  const Facts& facts = call.lowering.facts();
  if (facts.graph()[id].op != "Const" || facts[id].may_be_fed) {
    return UniformValueOf(call.inputs[index]) == element;
  }
  constexpr int64_t kMostElements = 1 << 20;
  const auto constant = ReadConstant(facts.graph()[id].Tensor("value"), kMostElements);
  if (!constant || constant->dtype != DType::kFloat) return false;
  for (size_t at = 0; at < constant->bytes.size(); at += sizeof(element)) {
    float each = 0;
    std::memcpy(&each, &constant->bytes[at], sizeof(each));
    if (each != element) return false;
  }
  return true;
}

Values BatchNorm(Call& call) {
  const std::string_view format = call.node.String("data_format", "NHWC");
  const Value x = call.Float(0);
  if (!call.node.Bool("is_training", true)) {
    Need(format == "NHWC" || format == "NDHWC", "its channels are not last");
    return {ApplyBatchNorm(call, x, 1)};
  }
  // tf-keras's layer norm: every row is a channel of one image.
  Need(format == "NCHW" && x->rank() == 4 && x->dim(0) == 1 && IsFilledWith(call, 1, 1) &&
           IsFilledWith(call, 2, 0),
       "it is training");
  return {Normalise(call, 2, 1e-4F)};
}

// With oneDNN, TensorFlow's remapper joins a batch norm to the addition and the ReLU after it.
Values BatchNormWithActivation(Call& call) {
  const std::string_view activation = call.node.String("activation_mode", "Identity");
  Need(!call.node.Bool("is_training", true), "it is training");
  Need(activation == "Identity" || activation == "Relu", "we do not know its activation");
  Value result = BatchNorm(call)[0];
  for (size_t side = 5; side < call.inputs.size(); ++side) {
    result = call.builder.Apply(Opcode::kAddSame, {result, call.Float(side)});
  }
  return {activation == "Relu" ? call.builder.Apply(Opcode::kRelu, {result}) : result};
}

Values MklLayerNorm(Call& call) {
  Need(call.inputs[1]->rank() == 1 && call.inputs[2]->rank() == 1, "its axes are not known");
  const Value scaled = call.builder.Apply(Opcode::kMul, {Normalise(call, 1, 1e-3F), call.Float(1)});
  return {call.builder.Apply(Opcode::kBiasAdd, {scaled, call.Float(2)})};
}

constexpr int kAny = StockOp::kAnyNumber;
constexpr StockOp kOps[] = {
    {"MatMul", 2, MatMul},
    {"BatchMatMul", 2, MatMul},
    {"BatchMatMulV2", 2, MatMul},
    {"BatchMatMulV3", 2, MatMul},
    {"_FusedMatMul", kAny, MatMul},
    {"_MklFusedBatchMatMulV2", kAny, MatMul},
    {"Einsum", 2, LowerEinsum},
    {"Conv2D", 2, Conv<schema::Conv::Kind::kOrdinary>},
    {"_FusedConv2D", kAny, Conv<schema::Conv::Kind::kOrdinary>},
    {"DepthwiseConv2dNative", 2, Conv<schema::Conv::Kind::kDepthwise>},
    {"_FusedDepthwiseConv2dNative", kAny, Conv<schema::Conv::Kind::kDepthwise>},
    {"Conv2DBackpropInput", 3, ConvTranspose},
    {"SpaceToBatchND", 3, SpaceToBatch},
    {"BatchToSpaceND", 3, BatchToSpace},
    {"MaxPool", 1, Pool},
    {"AvgPool", 1, Pool},
    {"ResizeBilinear", 2, Resize},
    {"ResizeNearestNeighbor", 2, Resize},
    {"Softmax", 1, Softmax},
    {"LogSoftmax", 1, LogSoftmax},
    {"Mean", 2, Mean},
    {"Sum", 2, Reduce<schema::Fold::Kind::kSum>},
    {"Min", 2, Reduce<schema::Fold::Kind::kMin>},
    {"Max", 2, Reduce<schema::Fold::Kind::kMax>},
    {"All", 2, Reduce<schema::Fold::Kind::kMin>},
    {"Any", 2, Reduce<schema::Fold::Kind::kMax>},
    {"FusedBatchNorm", 5, BatchNorm},
    {"FusedBatchNormV2", 5, BatchNorm},
    {"FusedBatchNormV3", 5, BatchNorm},
    {"_FusedBatchNormEx", kAny, BatchNormWithActivation},
    {"_MklLayerNorm", 3, MklLayerNorm},
};

}  // namespace

std::span<const StockOp> LayerOps() { return kOps; }

schema::MatMul ProductFor(const Call& call) {
  NeedFeature(Feature::kMatMul);
  schema::MatMul matmul;
  matmul.bfloat16 = MayRound(call);
  matmul.weights = call.lowering.facts().precision().weights;
  matmul.integers = call.lowering.facts().precision().integers;
  return matmul;
}

}  // namespace zentf::lowering
