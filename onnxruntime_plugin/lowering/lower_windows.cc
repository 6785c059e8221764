// Convolutions and pooling. Each goes between two transposes, since the engine has its channels
// last, and the rules remove those again. A sequence runs as an image of one row.
#include <algorithm>

#include "onnxruntime_plugin/lowering/layers.h"

namespace zentf::onnx {
namespace {

// How a window moves along one axis.
struct Sliding {
  int64_t taps = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t reach() const { return (taps - 1) * dilation + 1; }
};

// The node's attributes, for the height and the width, and before those for a volume's depth.
struct Windows {
  Windows(Op& op, Value x, const std::vector<int64_t>& taps) {
    const size_t count = taps.size();
    Need(count >= 1 && count <= 3 && std::cmp_equal(count + 2, x->rank()), Code::kAttribute,
         "its input has no axis to slide along, or more than three");
    const std::vector<int64_t> ones(count, 1);
    const auto strides = op.Ints("strides", ones), dilations = op.Ints("dilations", ones);
    const auto pads = op.Ints("pads", std::vector<int64_t>(2 * count));
    Need(op.Ints("kernel_shape", taps) == taps && strides.size() == count &&
             dilations.size() == count && pads.size() == 2 * count,
         kMalformed);
    const auto within = [](int64_t least) {
      return [least](int64_t each) { return each >= least && each < schema::Window::kMaxExtent; };
    };
    Need(std::ranges::all_of(pads, within(0)) && std::ranges::all_of(taps, within(1)) &&
             std::ranges::all_of(strides, within(1)) && std::ranges::all_of(dilations, within(1)),
         kMalformed);
    padding = op.Text("auto_pad", "NOTSET");
    Need(padding == "NOTSET" || std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; }),
         kMalformed);
    Need(padding == "NOTSET" || padding == "VALID" || padding == "SAME_UPPER" ||
             padding == "SAME_LOWER",
         kMalformed);
    if (count == 1) axes.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      Sliding& axis =
          axes.emplace_back(Sliding{taps[i], strides[i], dilations[i], pads[i], pads[i + count]});
      if (padding != "SAME_LOWER") continue;
      // As SAME, but the odd one of the padding comes first.
      const int64_t size = axis.stride == 1 ? 1 : ConstantSize(x->dim(static_cast<int64_t>(i) + 2));
      const int64_t total =
          std::max<int64_t>((size - 1) / axis.stride * axis.stride + axis.reach() - size, 0);
      axis.after = total / 2;
      axis.before = total - axis.after;
    }
  }

  bool is_volume() const { return axes.size() == 3; }
  bool is_same() const { return padding.starts_with("SAME"); }

  schema::Window Of(const Sliding& rows, const Sliding& columns) const {
    return {{rows.stride, columns.stride},
            {rows.dilation, columns.dilation},
            {rows.before, rows.after, columns.before, columns.after},
            padding == "SAME_UPPER"};
  }
  schema::Window InImage() const { return Of(axes.end()[-2], axes.back()); }
  schema::Window AcrossFrames() const { return Of(axes[0], {}); }

  std::vector<Sliding> axes;
  std::string_view padding;
};

Value ChannelsLast(Op& op, Value x) {
  const Value moved = compose::ToChannelsLast(op.g, x, x->rank());
  return x->rank() == 3 ? op.ExpandDims(moved, 1) : moved;
}

Value ChannelsFirst(Op& op, Value image, int rank) {
  return compose::ToChannelsFirst(op.g, rank == 3 ? op.Squeeze(image, {1}) : image, rank);
}

std::vector<int64_t> TapsOf(Value filter) {
  std::vector<int64_t> taps;
  for (int axis = 2; axis < filter->rank(); ++axis) taps.push_back(ConstantSize(filter->dim(axis)));
  return taps;
}

// The engine's filters are [height, width, (depth,) the second axis here, the first].
Value TapsFirst(Op& op, Value filter) {
  if (filter->rank() == 5) return op.g.Transpose(filter, {3, 4, 2, 1, 0});
  return op.g.Transpose(filter->rank() == 3 ? op.ExpandDims(filter, 2) : filter, {2, 3, 1, 0});
}

Value Biased(Op& op, Value image, Value bias, int rank) {
  return ChannelsFirst(op, bias ? op.Of(Opcode::kBiasAdd, image, bias) : image, rank);
}

Values Conv(Op& op) {
  op.AssumeRank(0, op.In(1)->rank());
  return {Convolve(op, op.Floats(0), op.Packable(1), op.Has(2) ? op.Floats(2) : Value())};
}

Values ConvTranspose(Op& op) {
  op.NeedEnabled(Feature::kConv);
  op.AssumeRank(0, op.In(1)->rank());
  const Value x = op.Floats(0), filter = op.Floats(1);
  const Windows windows(op, x, TapsOf(filter));
  const int64_t groups = op.Int("group", 1);
  Need(!windows.is_same(), Code::kAttribute, "it chooses its own padding");
  Need(groups == 1 || !windows.is_volume(), Code::kAttribute, "it has groups");
  std::vector<int64_t> extra = op.Ints("output_padding", std::vector<int64_t>(x->rank() - 2));
  if (x->rank() == 3) extra.insert(extra.begin(), 0);
  Need(extra.size() == windows.axes.size() && groups >= 1, kMalformed);
  const Value image = ChannelsLast(op, x);
  Shape shape = {x->dim(0)};
  for (size_t i = 0; i < extra.size(); ++i) {
    const Sliding& axis = windows.axes[i];
    Need(extra[i] >= 0 && extra[i] < axis.stride, Code::kAttribute,
         "its output_padding is not less than its stride");
    shape.push_back(op.symbols().Add(
        op.symbols().Multiply(image->dim(static_cast<int64_t>(i) + 1), axis.stride),
        axis.reach() - axis.stride + extra[i] - axis.before - axis.after));
    op.AtMost(0, shape.back());  // The result's type has this size only if it is known to be one.
  }
  shape.push_back(op.symbols().Multiply(filter->dim(1), groups));
  Need(std::ranges::all_of(shape, &Dim::known), kInvolvedShape);
  const Values inputs = {op.g.Integers(shape, DType::kInt32), TapsFirst(op, filter), image};
  const Value result =
      windows.is_volume()
          ? op.g.Add(schema::ConvTranspose3D{windows.AcrossFrames(), windows.InImage(), {}}, inputs)
          : op.g.Add(schema::ConvTranspose{windows.InImage(), {}}, inputs);
  return {Biased(op, result, op.Has(2) ? op.Floats(2) : Value(), x->rank())};
}

Value PoolFloats(Op& op, Value x, bool average) {
  op.NeedEnabled(Feature::kPool);
  Windows windows(op, x, op.Ints("kernel_shape"));
  const bool rounds_up = op.Flag("ceil_mode");
  bool has_pads = windows.padding == "SAME_UPPER";
  for (const Sliding& axis : windows.axes) {
    Need(axis.dilation == 1, Code::kAttribute, "it is dilated");
    Need(std::max(axis.before, axis.after) < axis.taps, kMalformed);
    // ONNX Runtime would pad by a negative amount.
    Need(!windows.is_same() || axis.stride <= axis.taps, Code::kAttribute, "it steps over pixels");
    has_pads |= axis.before + axis.after > 0;
  }
  const bool counts_pads = average && op.Flag("count_include_pad") && (has_pads || rounds_up);
  Need(!rounds_up || windows.padding == "NOTSET", Code::kAttribute,
       "it rounds up and chooses its own padding");
  Need(!counts_pads || (!rounds_up && windows.padding != "SAME_UPPER"), Code::kAttribute,
       "it counts padding that depends on its input's size");
  // Rounding the number of windows up is the same as more padding at the end. The last window must
  // still start before the padding.
  for (Sliding& axis : windows.axes) {
    if (rounds_up) axis.after = std::min(axis.after + axis.stride - 1, axis.taps - 1);
  }
  const std::vector<Sliding>& axes = windows.axes;
  const Value image = ChannelsLast(op, x);
  if (!windows.is_volume()) {
    const schema::Window window = windows.InImage();
    const bool skips_pads = !counts_pads && window.pads != schema::Window().pads;
    return ChannelsFirst(
        op,
        op.g.Add(schema::Pool{average, {axes[0].taps, axes[1].taps}, window, {}, 1, skips_pads},
                 {image}),
        x->rank());
  }
  const schema::Pool3D pool = {average,
                               {axes[0].taps, axes[1].taps, axes[2].taps},
                               windows.AcrossFrames(),
                               windows.InImage(),
                               {}};
  Need(pool.IsSound(), Code::kAttribute, "it pads a volume");
  return ChannelsFirst(op, op.g.Add(pool, {image}), x->rank());
}

Values AveragePool(Op& op) { return {PoolFloats(op, op.Floats(0), true)}; }

Values MaxPool(Op& op) {
  op.Ignore({"storage_order"});  // Of the indices, which we lack.
  const DType dtype = op.In(0)->dtype;
  if (!IsByte(dtype)) return {PoolFloats(op, op.Floats(0), false)};
  return {op.g.Cast(PoolFloats(op, op.g.Cast(op.In(0), DType::kFloat), false), dtype)};
}

constexpr TableRow kWindowOps[] = {
    {"AveragePool", AveragePool},
    {"Conv", Conv},
    {"ConvTranspose", ConvTranspose},
    {"MaxPool", MaxPool},
};

}  // namespace

Value Convolve(Op& op, Value x, Value filter, Value bias) {
  op.NeedEnabled(Feature::kConv);
  const Windows windows(op, x, TapsOf(filter));
  const int64_t groups = op.Int("group", 1);
  Need(groups >= 1 && ConstantSize(filter->dim(0)) % groups == 0, kMalformed);
  // The engine would take other channels for other groups.
  const Dim channels = op.symbols().Multiply(filter->dim(1), groups);
  Shape expected(x->rank(), -1);
  expected[1] = ConstantSize(channels);
  if (!Same(x->dim(1), channels))
    x = op.g.Apply(LayoutKind::kEnsureShape, {x, op.g.Integers(expected)});

  const Value image = ChannelsLast(op, x), taps = TapsFirst(op, filter);
  if (windows.is_volume()) {
    const schema::Conv3D conv = {windows.AcrossFrames(), windows.InImage(), {}, {}};
    return Biased(op, op.g.Add(conv, {image, taps}), bias, x->rank());
  }
  schema::Conv conv = {.window = windows.InImage(), .epilogue = {}};
  if (groups == 1 || filter->dim(1) != 1)
    return Biased(op, op.g.Add(conv, {image, OnItsLevels(op, taps, filter)}), bias, x->rank());
  conv.kind = schema::Conv::Kind::kDepthwise;
  const Shape by_channel = {taps->dim(0), taps->dim(1), groups, filter->dim(0).offset / groups};
  return Biased(op, op.g.Add(conv, {image, op.g.Reshape(taps, by_channel)}), bias, x->rank());
}

Table WindowOps() { return kWindowOps; }

}  // namespace zentf::onnx
