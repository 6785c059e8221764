// Resize, to the nearest pixel or linearly.
#include <algorithm>
#include <bit>
#include <cmath>

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

struct Stretch {
  Dim from;
  Dim to;                      // Unknown if only the call can tell.
  Value size;                  // The same, as a scalar.
  std::optional<float> scale;  // If the node gives it. It may then differ from to / from.

  bool changes() const { return scale ? scale != 1 : !Same(from, to); }
  bool has_whole_scale() const {
    if (scale) return *scale == std::floor(*scale);
    return Same(from, to) ||
           (from.is_constant() && to.is_constant() && from != 0 && to.offset % from.offset == 0);
  }
  bool has_exact_scale() const {
    return !scale || *scale == std::floor(*scale) ||
           (from.is_constant() &&
            static_cast<double>(from.offset) * *scale == static_cast<double>(to.offset));
  }
};

Stretch ByScale(Op& op, const Dim& from, float scale) {
  constexpr float kMostScale = 1 << 16;
  Need(scale > 0 && scale <= kMostScale, kMalformed);
  Dim to = Dim::Unknown();
  if (from.is_constant()) {
    to = static_cast<int64_t>(static_cast<float>(from.offset) * scale);
  } else if (scale == std::floor(scale)) {
    to = op.symbols().Multiply(from, static_cast<int64_t>(scale));
  }
  const Value in_floats = op.Of(kMul, op.g.Cast(op.g.Integer(from), DType::kFloat), scale);
  return {from, to, to.known ? op.g.Integer(to) : op.g.Cast(in_floats, DType::kInt64), scale};
}

// One for each axis. Exporters give an empty tensor for whichever of scales and sizes is unused.
std::vector<Stretch> StretchesOf(Op& op, Value x) {
  const auto is_given = [&](size_t index) { return op.Has(index) && op.In(index)->dim(0) != 0; };
  const bool has_scales = is_given(2), has_sizes = is_given(3);
  Need(has_scales != has_sizes, kMalformed);
  const Axes all = ir::IdentityPermutation(x->rank());
  const std::vector<int64_t> axes = op.Ints("axes", {all.begin(), all.end()});
  const std::vector<float> scales = has_scales ? op.ConstantFloats(2) : std::vector<float>();
  const Values sizes = has_sizes ? op.Scalars(3) : Values();
  Need(scales.size() + sizes.size() == axes.size(), kMalformed);
  std::vector<Stretch> stretches;
  for (const Dim& size : *x->shape) stretches.push_back(ByScale(op, size, 1));
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch& stretch = stretches[AxisIn(axes[i], x->rank())];
    stretch = has_scales ? ByScale(op, stretch.from, scales[i])
                         : Stretch{stretch.from, KnownAs(sizes[i]), sizes[i], {}};
  }
  return stretches;
}

// Where each output lies in the input, by ONNX Runtime's own arithmetic, which decides the ties.
Value SourcePlaces(Op& op, const Stretch& stretch, std::string_view transform) {
  const auto as_float = [&](Value integers) { return op.g.Cast(integers, DType::kFloat); };
  const Value from = as_float(op.g.Integer(stretch.from)), to = as_float(stretch.size);
  const Value scale = stretch.scale ? op.g.Scalar(*stretch.scale) : op.Of(kDiv, to, from);
  const Value places =
      as_float(op.g.Apply(IntegerKind::kRange, {op.g.Integer(0), stretch.size, op.g.Integer(1)}));
  if (transform == "asymmetric") return op.Of(kDiv, places, scale);
  const Value centres = op.Of(kDiv, op.Of(kAdd, places, 0.5F), scale);
  if (transform == "tf_half_pixel_for_nn") return centres;
  if (transform == "half_pixel") return op.Of(kSub, centres, 0.5F);
  const Value has_several = op.Of(kLess, 1.0F, to);
  if (transform == "pytorch_half_pixel")
    return op.Of(kSelect, has_several, op.Of(kSub, centres, 0.5F), 0.0F);
  Need(transform == "align_corners", Code::kAttribute, "we lack its way of placing pixels");
  const Value spread =
      op.Of(kDiv, op.Of(kMul, places, op.Of(kSub, from, 1.0F)), op.Of(kSub, to, 1.0F));
  return op.Of(kSelect, has_several, spread, 0.0F);
}

Value Clamped(Op& op, Value places, const Dim& size) {
  const Value last = op.Of(kSub, op.g.Cast(op.g.Integer(size), DType::kFloat), 1.0F);
  return op.Of(kMax, op.Of(kMin, places, last), 0.0F);
}

Value GatherAt(Op& op, Value x, Value places, int axis) {
  return op.Gather(x, op.g.Cast(Clamped(op, places, x->dim(axis)), DType::kInt64), axis);
}

Value Nearest(Op& op, Value places, std::string_view rounding) {
  if (rounding == "floor") return op.Of(kFloor, places);
  if (rounding == "ceil") return compose::Ceil(op.g, places);
  if (rounding == "round_prefer_floor") return compose::Ceil(op.g, op.Of(kSub, places, 0.5F));
  Need(rounding == "round_prefer_ceil", kMalformed);
  return op.Of(kFloor, op.Of(kAdd, places, 0.5F));
}

Value Interpolated(Op& op, Value x, Value places, int axis) {
  const Value inside = Clamped(op, places, x->dim(axis)), first = op.Of(kFloor, inside);
  Value share = op.Of(kSub, inside, first);
  for (int later = axis + 1; later < x->rank(); ++later) share = op.ExpandDims(share, -1);
  return op.Of(kAdd, op.Of(kMul, GatherAt(op, x, first, axis), op.Of(kSub, 1.0F, share)),
               op.Of(kMul, GatherAt(op, x, op.Of(kAdd, first, 1.0F), axis), share));
}

// Division by a power of two is exact, so every way of computing the places agrees on it.
bool GrowsByPowerOfTwo(Op& op, const Stretch& stretch) {
  if (!stretch.has_exact_scale()) return false;
  for (int64_t factor = 1; factor <= 32; factor *= 2) {
    const Dim grown = op.symbols().Multiply(stretch.from, factor);
    if (op.AtMost(stretch.to, grown)) return op.AtMost(grown, stretch.to);
  }
  return false;
}

// The engine's own operation, if it does the same to these two axes of an image.
std::optional<schema::Resize> AsResize(Op& op, std::span<const Stretch> sides, bool nearest,
                                       std::string_view transform, std::string_view rounding) {
  const auto both = [&](const auto& holds) { return std::ranges::all_of(sides, holds); };
  const bool centres = transform == "half_pixel" || transform == "pytorch_half_pixel";
  if (nearest) {
    const bool repeats = centres ? rounding.starts_with("round")
                                 : rounding == "floor" && transform != "align_corners";
    if (!repeats || !both([&](const Stretch& side) { return GrowsByPowerOfTwo(op, side); }))
      return std::nullopt;
    return schema::Resize{.nearest = true, .epilogue = {}};
  }
  const bool corners = transform == "align_corners";
  const auto agrees = [&](const Stretch& side) {
    return (corners || side.has_exact_scale()) &&
           (transform != "pytorch_half_pixel" || op.AtMost(2, side.to));
  };
  if (!(centres || corners || transform == "asymmetric") || !both(agrees)) return std::nullopt;
  return schema::Resize{false, corners, centres, {}};
}

Values Resize(Op& op) {
  op.NeedEnabled(Feature::kResize);
  op.Ignore(
      {"cubic_coeff_a", "exclude_outside", "extrapolation_value"});  // For the modes that we lack.
  if (op.Has(1)) op.In(1);  // So is the region of interest.
  const std::string_view mode = op.Text("mode", "nearest"),
                         rounding = op.Text("nearest_mode", "round_prefer_floor");
  const std::string_view transform = op.Text("coordinate_transformation_mode", "half_pixel");
  Need(op.node.version >= 11 && (mode == "nearest" || mode == "linear") && !op.Flag("antialias") &&
           op.Text("keep_aspect_ratio_policy", "stretch") == "stretch",
       Code::kAttribute, "we lack its mode");
  Value x = op.Floats(0);
  const std::vector<Stretch> stretches = StretchesOf(op, x);
  SourcePlaces(op, stretches.at(0), transform);  // It refuses what it does not know.
  Need(!op.lowering.is_survey() || mode != "nearest" || !rounding.starts_with("round") ||
           transform == "align_corners" ||
           std::ranges::all_of(stretches, &Stretch::has_whole_scale),
       Code::kRounding,
       "a place may lie almost between two pixels, which releases round differently");

  // ONNX Runtime may have moved the channels last.
  for (const int first : {2, 1}) {
    if (x->rank() != 4 || stretches[0].changes() || stretches[first == 2 ? 1 : 3].changes())
      continue;
    const std::span sides = std::span(stretches).subspan(first, 2);
    const std::optional<schema::Resize> resize =
        AsResize(op, sides, mode == "nearest", transform, rounding);
    if (!resize) continue;
    const Value sizes = op.g.Canonical(op.g.Add(schema::Pack{0}, {sides[0].size, sides[1].size}));
    const Value image =
        op.g.Add(*resize, {first == 2 ? op.MoveAxis(x, 1, 3) : x, op.g.Cast(sizes, DType::kInt32)});
    return {first == 2 ? op.MoveAxis(image, 3, 1) : image};
  }
  for (int axis = x->rank() - 1; axis >= 0; --axis) {
    if (!stretches[axis].changes()) continue;
    const Value places = SourcePlaces(op, stretches[axis], transform);
    x = mode == "nearest" ? GatherAt(op, x, Nearest(op, places, rounding), axis)
                          : Interpolated(op, x, places, axis);
  }
  return {x};
}

constexpr TableRow kResizingOps[] = {{"Resize", Resize}};

}  // namespace

Table ResizingOps() { return kResizingOps; }

}  // namespace zentf::onnx
