// Ops that move elements, ask about shapes or handle lists.
#include <algorithm>

#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

Values Forward(Call& call) { return call.inputs; }

Values AddWithOutputs(Call& call, schema::Operation operation, std::string_view count_attribute) {
  const int64_t count = call.node.Int(count_attribute);
  Need(count > 0 && count <= 1 << 12, Code::kBoundary, "it has too many outputs");
  return OutputsOf(call.builder.Add(std::move(operation), call.inputs, static_cast<int>(count)));
}

template <LayoutKind kKind>
Values Layout(Call& call) {
  Need(kKind != LayoutKind::kConcat || call.inputs.size() > 1, kMalformed);
  return {call.builder.Apply(kKind, call.inputs)};
}

template <LayoutKind kKind>
Values Split(Call& call) {
  Need(kKind != LayoutKind::kSplitV || IsIntegral(call.inputs[1]->dtype), Code::kType,
       "its sizes are int8");
  return AddWithOutputs(call, schema::Layout{kKind}, "num_split");
}

Values Unpack(Call& call) {
  return AddWithOutputs(call, schema::Unpack{call.node.Int("axis")}, "num");
}

Values Pack(Call& call) {
  return {call.builder.Add(schema::Pack{call.node.Int("axis")}, call.inputs)};
}

Values Squeeze(Call& call) {
  return {call.builder.Add(schema::Squeeze{call.node.Ints("squeeze_dims")}, call.inputs)};
}

Values StridedSlice(Call& call) {
  const StockNode& node = call.node;
  return {call.builder.Add(
      schema::StridedSlice{node.Int("begin_mask"), node.Int("end_mask"), node.Int("ellipsis_mask"),
                           node.Int("new_axis_mask"), node.Int("shrink_axis_mask")},
      call.inputs)};
}

Values EnsureShape(Call& call) {
  const DeclaredShape sizes = call.node.Shape("shape");
  if (!sizes) return call.inputs;
  const Shape expected(sizes->begin(), sizes->end());
  const Value x = call.inputs[0];
  const auto holds = [](const Dim& wanted, const Dim& size) {
    return wanted.offset < 0 || wanted == size;
  };
  if (x->shape && std::ranges::equal(expected, *x->shape, holds)) return call.inputs;
  return {call.builder.Apply(LayoutKind::kEnsureShape, {x, call.builder.Integers(expected)})};
}

DType SizeType(const Call& call) {
  const DType dtype = call.node.Type("out_type", DType::kInt32);
  Need(IsIntegral(dtype), kUnhandledType);
  return dtype;
}

Values Shapes(Call& call) {
  Values shapes;
  for (const Value input : call.inputs) {
    shapes.push_back(call.builder.Add(schema::Shape{SizeType(call)}, {input}));
  }
  return shapes;
}

// Of a vector of integers. That of a short one is followed, as shape arithmetic.
Value ProductOf(Builder& builder, Value factors) {
  const std::optional<Shape> sizes = ShapeIn(factors);
  if (!sizes)
    return builder.Add(schema::DynamicReduce{schema::DynamicReduce::Kind::kProduct},
                       {factors, builder.Integer(0)});
  const Dim known = builder.symbols().Product(*sizes);
  if (known.known) return builder.Integer(known, factors->dtype);
  Node* parts = builder.Add(schema::Unpack{0}, {factors}, static_cast<int>(sizes->size())).node;
  Value product = parts->output();
  for (int port = 1; port < std::ssize(*sizes); ++port) {
    product = builder.Apply(IntegerKind::kMul, {product, parts->output(port)});
  }
  return product;
}

Values Size(Call& call) { return {ProductOf(call.builder, Shapes(call)[0])}; }

Values Prod(Call& call) {
  const Value x = call.inputs[0];
  if (!IsIntegral(x->dtype) || !ShapeIn(x) || x->rank() != 1 || AxisOf(call.inputs[1], 1) != 0) {
    Need(x->dtype == DType::kFloat || IsIntegral(x->dtype), kUnhandledType);
    return {call.builder.Add(
        schema::DynamicReduce{schema::DynamicReduce::Kind::kProduct, call.node.Bool("keep_dims")},
        call.inputs)};
  }
  const Value product = ProductOf(call.builder, x);
  return {call.node.Bool("keep_dims") ? call.builder.Reshape(product, {1}) : product};
}

template <int kValue>
Values FillLike(Call& call) {
  Builder& builder = call.builder;
  const Value shape = builder.Canonical(builder.Add(schema::Shape{DType::kInt64}, call.inputs));
  return {builder.Apply(LayoutKind::kFill, {shape, builder.Scalar(kValue, call.inputs[0]->dtype)})};
}

// Counts along one axis of `like`, with size 1 along the others.
Value Positions(Builder& builder, Value like, int axis, int64_t first) {
  Shape shape(like->rank(), 1);
  shape[axis] = like->dim(axis);
  const Dim end = builder.symbols().Add(shape[axis], first);
  Need(end.known, kInvolvedShape);
  return builder.Reshape(builder.Range(first, end, DType::kInt32), shape);
}

// Positions and causal masks are often made from ones. As ranges, they take no quadratic memory.
Values Cumsum(Call& call) {
  const Value ones = call.inputs[0];
  const std::optional<int> axis = AxisOf(call.inputs[1], ones->rank());
  const schema::Cumsum cumsum = {call.node.Bool("exclusive"), call.node.Bool("reverse")};
  if (UniformValueOf(ones) != 1 || !axis || cumsum.reverse) {
    Need(ones->dtype == DType::kFloat || IsIntegral(ones->dtype), kUnhandledType);
    return {call.builder.Add(cumsum, call.inputs)};
  }
  const Value counts = Positions(call.builder, ones, *axis, cumsum.exclusive ? 0 : 1);
  return {call.builder.BroadcastTo(call.builder.Cast(counts, ones->dtype), *ones->shape)};
}

Values Band(Call& call) {
  Builder& builder = call.builder;
  const Value ones = call.inputs[0];
  const std::optional<int64_t> below = IntegerOf(call.inputs[1]);
  const std::optional<int64_t> above = IntegerOf(call.inputs[2]);
  const int rank = ones->rank();
  const bool is_triangle =
      below && above && ((*below < 0 && *above == 0) || (*below == 0 && *above < 0));
  if (UniformValueOf(ones) != 1 || rank < 2 || !is_triangle) return Layout<LayoutKind::kBand>(call);
  const Value inside =
      builder.Apply(*below < 0 ? IntegerKind::kGreaterEqual : IntegerKind::kLessEqual,
                    {Positions(builder, ones, rank - 2, 0), Positions(builder, ones, rank - 1, 0)});
  return {builder.BroadcastTo(builder.Cast(inside, ones->dtype), *ones->shape)};
}

template <ListKind kKind>
Values List(Call& call) {
  call.NeedFeature(Feature::kLoop);
  const bool makes_list = kKind == ListKind::kFromTensor || kKind == ListKind::kReserve;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const DType dtype = call.inputs[i]->dtype;
    Need(i == 0 && !makes_list ? dtype == DType::kList : IsPlain(dtype), Code::kControlFlow,
         "it uses a tensor list that stays with TensorFlow");
  }
  const schema::List list = {kKind, call.node.Type("element_dtype"),
                             call.node.Int("num_elements", -1)};
  Need(IsPlain(list.element_dtype), kUnhandledType);
  Need(!call.node.Bool("resize_if_index_out_of_bounds"), Code::kControlFlow,
       "it may grow its list");
  return {call.builder.Add(list, call.inputs)};
}

Values Identity(Call& call) {
  for (const Value input : call.inputs) {
    Need(IsPlain(input->dtype) || input->dtype == DType::kList || call.lowering.has_variables(),
         kUnhandledType);
  }
  return call.inputs;
}

using enum StockOp::Takes;
constexpr StockOp kGlueOps[] = {
    {"NoOp", 0, Forward},
    {"Identity", 1, Identity, kAnything},
    {"IdentityN", kAnyNumber, Identity, kAnything},
    {"StopGradient", 1, Forward},
    {"PreventGradient", 1, Forward},
    {"Snapshot", 1, Forward},
    {"Reshape", 2, Layout<LayoutKind::kReshape>, kTensorsToMove},
    {"ExpandDims", 2, Layout<LayoutKind::kExpandDims>, kTensorsToMove},
    {"Transpose", 2, Layout<LayoutKind::kTranspose>, kTensorsToMove},
    {"Slice", 3, Layout<LayoutKind::kSlice>, kTensorsToMove},
    {"Tile", 2, Layout<LayoutKind::kTile>, kTensorsToMove},
    {"BroadcastTo", 2, Layout<LayoutKind::kBroadcastTo>, kTensorsToMove},
    {"Fill", 2, Layout<LayoutKind::kFill>, kTensorsToMove},
    {"ReverseV2", 2, Layout<LayoutKind::kReverse>, kTensorsToMove},
    {"Pad", 2, Layout<LayoutKind::kPad>, kTensorsToMove},
    {"ConcatV2", kAnyNumber, Layout<LayoutKind::kConcat>, kTensorsToMove},
    {"Split", 2, Split<LayoutKind::kSplit>, kTensorsToMove},
    {"SplitV", 3, Split<LayoutKind::kSplitV>, kTensorsToMove},
    {"EnsureShape", 1, EnsureShape, kTensorsToMove},
    {"Squeeze", 1, Squeeze, kTensorsToMove},
    {"Pack", kAnyNumber, Pack, kTensorsToMove},
    {"Unpack", 1, Unpack, kTensorsToMove},
    {"StridedSlice", 4, StridedSlice, kTensorsToMove},
    {"Shape", 1, Shapes, kTensorsToMove},
    {"ShapeN", kAnyNumber, Shapes, kTensorsToMove},
    {"Size", 1, Size},
    {"Prod", 2, Prod},
    {"ZerosLike", 1, FillLike<0>, kTensorsToMove},
    {"OnesLike", 1, FillLike<1>, kTensorsToMove},
    {"Cumsum", 2, Cumsum},
    {"MatrixBandPart", 3, Band, kTensorsToMove},
    {"TensorListFromTensor", 2, List<ListKind::kFromTensor>, kAnything},
    {"TensorListReserve", 2, List<ListKind::kReserve>, kAnything},
    {"TensorListGetItem", 3, List<ListKind::kGetItem>, kAnything},
    {"TensorListSetItem", 3, List<ListKind::kSetItem>, kAnything},
    {"TensorListStack", 2, List<ListKind::kStack>, kAnything},
};

}  // namespace

std::span<const StockOp> GlueOps() { return kGlueOps; }

}  // namespace zentf::lowering
