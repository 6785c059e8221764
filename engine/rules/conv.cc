// Cheaper spellings of convolutions.
#include <algorithm>

#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;

// A Conv multiplies for each pixel of its output, and a ConvTranspose for each of its input. Where
// the output has many more, as when a generator starts from one pixel, a Conv would mostly multiply
// padding. A side of unknown length is taken to be short.
constexpr double kMostGrowth = 2;
constexpr int64_t kSmallSide = 8;

// Whether each of its pixels is a weighted sum of the input's, with the same weights for every
// channel. Then it can change places with a product over the channels.
bool Resamples(const Node& node) {
  const auto* pool = As<schema::Pool>(node);
  return pool ? pool->average : As<schema::Resize>(node) && node.inputs[0]->dtype == DType::kFloat;
}

// Of one image, or 0 if that is not known.
double PixelsOf(Value image) {
  const bool known = image->dim(1).is_constant() && image->dim(2).is_constant();
  return known
             ? static_cast<double>(image->dim(1).offset) * static_cast<double>(image->dim(2).offset)
             : 0;
}

// Gives outer(inner(x)) as inner(outer(x)), each still under its own name.
Value Exchange(Builder& builder, const Node& outer, const Node& inner) {
  Value result = inner.inputs[0];
  for (const Node* node : {&outer, &inner}) {
    Values inputs = node->inputs;
    inputs[0] = result;
    builder.SetContext(node->name, outer.scope);
    result = builder.Add(*node->operation, inputs);
  }
  return result;
}

}  // namespace

// A 1x1 Conv goes before an enlargement, after a shrinking, and before an average of the same size
// if that leaves fewer channels to average.
Value PlacePointwise(Builder& builder, Node& node) {
  if (!IsPointwise(node) && !Resamples(node)) return {};
  const Node& before = *node.inputs[0].node;
  if (!SoleUser(node.inputs[0]) || before.scope != node.scope) return {};
  const bool conv_first = IsPointwise(before) && Resamples(node);
  if (!conv_first && !(Resamples(before) && IsPointwise(node))) return {};
  const Value filter = (conv_first ? before : node).inputs[1];
  const double from = PixelsOf(before.inputs[0]);
  const double to = PixelsOf(node.output());
  if (from == 0 || to == 0 || !filter->dim(2).is_constant() || !filter->dim(3).is_constant()) {
    return {};
  }
  const bool narrows = filter->dim(3).offset < filter->dim(2).offset;
  const bool pays = conv_first ? to < from : from < to || (from == to && narrows);
  return pays ? Exchange(builder, node, before) : Value();
}

// ConvTranspose with strides of 1 -> Conv with the filter turned round, which Winograd can run, and
// which stores no product for each tap. The same for volumes.
Value UntransposeConv(Builder& builder, Node& node) {
  const auto* flat = As<schema::ConvTranspose>(node);
  const auto* deep = As<schema::ConvTranspose3D>(node);
  if (!flat && !deep) return {};
  const Value filter = node.inputs[1];
  const Value image = node.inputs[2];
  const Value output = node.output();
  const int32_t last = flat ? 3 : 4;
  // A Conv would take other channel counts for groups, and would not check the given shape.
  if (!IsFixed(filter) || filter->rank() != last + 1 || image->rank() != last + 1 ||
      node.owns_dims || !Same(output->dim(0), image->dim(0)) ||
      !Same(output->dim(last), filter->dim(last - 1)) ||
      !Same(image->dim(last), filter->dim(last))) {
    return {};
  }

  // The windows within a frame and across the frames. A filter's axes are height, width and depth.
  schema::Window windows[2];
  double growth = 1;
  std::vector<Dim> spatial;
  for (int64_t axis = 0; axis < last - 1; ++axis) {
    const schema::Window& forward = flat ? flat->window : axis < 2 ? deep->window : deep->across;
    const size_t own = axis % 2;
    const Dim taps = filter->dim(axis);
    if (forward.strides[own] != 1 || !taps.is_constant() || taps.offset < 1 ||
        taps.offset >= schema::Window::kMaxExtent)
      return {};
    const int64_t margin = (taps.offset - 1) * forward.dilations[own];
    const int64_t before = margin - (forward.same ? margin / 2 : forward.pads[2 * own]);
    const int64_t after = forward.same ? margin / 2 : margin - forward.pads[2 * own + 1];
    const int64_t along = axis < 2 ? axis + last - 2 : 1;
    const Dim given = image->dim(along);
    if (before < 0 || after < 0 || margin >= schema::Window::kMaxExtent ||
        !Same(builder.symbols().Add(given, before + after - margin), output->dim(along)))
      return {};
    windows[axis / 2].dilations[own] = forward.dilations[own];
    windows[axis / 2].pads[2 * own] = before;
    windows[axis / 2].pads[2 * own + 1] = after;
    const int64_t size = given.is_constant() ? std::max<int64_t>(1, given.offset) : kSmallSide;
    growth *= 1 + static_cast<double>(before + after - margin) / static_cast<double>(size);
    spatial.push_back(axis);
  }
  if (growth > kMostGrowth) return {};

  Axes swapped = IdentityPermutation(last + 1);
  std::swap(swapped[last - 1], swapped[last]);
  const Value turned = builder.Transpose(
      builder.Apply(LayoutKind::kReverse, {filter, builder.Integers(spatial)}), swapped);
  if (flat) return builder.Add(schema::Conv{.window = windows[0], .epilogue = {}}, {image, turned});
  return builder.Add(schema::Conv3D{windows[1], windows[0], {}, {}}, {image, turned});
}

// Conv(Pad(x)) -> Conv(x), and likewise for pooling. Conv1D has a view between the two.
Value FoldPad(Builder& builder, Node& node) {
  const auto* pool = As<schema::Pool>(node);
  if (pool ? pool->skips_pads : !As<schema::Conv>(node)) return {};
  const Value image = node.inputs[0];
  const std::optional<Axes> view = UnitViewAxes(builder, *image.node);
  const Axes axes = view.value_or(IdentityPermutation(4));
  const Values* pad = Match(view ? image.node->inputs[0] : image, LayoutKind::kPad);
  auto amounts = pad ? IntegersOf((*pad)[1]) : std::nullopt;
  if (!amounts || axes.size() != 4 ||
      (view ? std::ssize(*amounts) != 2 * int64_t{(*pad)[0]->rank()} : amounts->size() != 8)) {
    return {};
  }

  schema::Operation operation = *node.operation;
  auto* conv = std::get_if<schema::Conv>(&operation);
  schema::Window& window = conv ? conv->window : std::get<schema::Pool>(operation).window;
  for (size_t i = 0; i < window.pads.size(); ++i) {
    const int32_t axis = axes[1 + i / 2];
    if (axis < 0) continue;
    const int64_t amount = std::exchange((*amounts)[2 * size_t{1} * axis + i % 2], 0);
    if (amount < 0 || amount >= schema::Window::kMaxExtent) return {};
    window.pads[i] += amount;
  }
  if (std::count(amounts->begin(), amounts->end(), 0) != std::ssize(*amounts)) return {};

  Values inputs = node.inputs;
  inputs[0] = (*pad)[0];
  if (view) {
    Shape shape;
    for (const int32_t axis : axes) shape.push_back(axis < 0 ? 1 : inputs[0]->dim(axis));
    inputs[0] = builder.Reshape(inputs[0], shape);
  }
  return builder.Add(operation, inputs);
}

}  // namespace zentf::rules
