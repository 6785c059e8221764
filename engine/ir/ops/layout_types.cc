#include <algorithm>
#include <cstring>

#include "engine/ir/match.h"
#include "engine/ir/ops.h"

namespace zentf::ir {
namespace {

// One axis of a StridedSlice. The bounds are null where they are masked.
struct Slicing {
  const Dim* begin = nullptr;
  const Dim* end = nullptr;
  int64_t stride = 1;
};

// The first index and the number of elements, as Python would take them.
std::pair<int64_t, Dim> Resolve(Symbols& symbols, const Slicing& slicing, const Dim& size) {
  const auto& [begin, end, stride] = slicing;
  const bool is_all = stride == 1 && (!begin || *begin == 0) && (!end || Same(*end, size));
  if (is_all || (stride == -1 && !begin && !end)) {
    return {stride == 1 ? 0 : size.offset - 1, size};
  }
  // [:-n] and [-n:], of an axis that is known to have n elements to spare.
  if (const Dim* bound = begin ? begin : end;
      !size.is_constant() && stride == 1 && !(begin && end) && bound->is_constant() &&
      bound->offset < 0 && symbols.IsSize(symbols.Add(size, *bound))) {
    return {0, begin ? symbols.Subtract(0, *bound) : symbols.Add(size, *bound)};
  }
  if (!size.is_constant() || (begin && !begin->is_constant()) || (end && !end->is_constant())) {
    return {0, Dim::Unknown()};
  }
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size.offset + low;
  const auto place = [&](const Dim* bound, bool at_low) {
    if (!bound) return at_low ? low : high;
    return std::clamp(bound->offset + (bound->offset < 0 ? size.offset : 0), low, high);
  };
  const int64_t first = place(begin, stride > 0);
  const int64_t distance = place(end, stride < 0) - first;
  const bool empty = distance == 0 || (distance < 0) != (stride < 0);
  return {first, empty ? 0 : distance / stride + (distance % stride != 0 ? 1 : 0)};
}

// Each method fills in as much of the outputs as it can tell.
class LayoutInference {
 public:
  LayoutInference(Symbols& symbols, const Node& node, std::vector<Type>& outputs)
      : symbols_(symbols), node_(node), in_(node.inputs), outputs_(outputs), out_(outputs[0]) {}

  void operator()(const schema::Layout& layout) {
    switch (layout.kind) {
      case LayoutKind::kIdentity:
      case LayoutKind::kReverse:
      case LayoutKind::kBand:
        out_.shape = in_[0]->shape;
        return;
      case LayoutKind::kReshape:
        return Reshape();
      case LayoutKind::kExpandDims:
        return ExpandDims();
      case LayoutKind::kTranspose:
        return Transpose();
      case LayoutKind::kSlice:
        return Slice();
      case LayoutKind::kTile:
        return Tile();
      case LayoutKind::kBroadcastTo:
        out_.shape = ShapeIn(in_[1]);
        return;
      case LayoutKind::kFill:
        out_ = {in_[1]->dtype, ShapeIn(in_[0])};
        return;
      case LayoutKind::kPad:
        return Pad();
      case LayoutKind::kConcat:
        return Concat();
      case LayoutKind::kSplit:
        return Split(in_[1], in_[0], {});
      case LayoutKind::kSplitV:
        return Split(in_[0], in_[2], in_[1]);
      case LayoutKind::kGather:
        return Gather();
      case LayoutKind::kEnsureShape:
        return EnsureShape();
    }
  }

  void operator()(const schema::Squeeze& squeeze) {
    const int rank = in_[0]->rank();
    if (rank < 0) return;
    std::vector<bool> named(rank);
    for (const int64_t axis : squeeze.axes) {
      if (axis < -rank || axis >= rank) return;
      named[(axis + rank) % rank] = true;
    }
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) {
      const Dim dim = in_[0]->dim(axis);
      if (squeeze.axes.empty() && !dim.is_constant()) return;
      if (squeeze.axes.empty() ? dim != 1 : !named[axis]) shape.push_back(dim);
    }
    out_ = {out_.dtype, shape, in_[0]->elements};
  }

  void operator()(const schema::Pack& pack) {
    std::optional<Shape> shape = CommonShape(in_, -1);
    const int64_t rank = in_[0]->rank() + 1;
    if (!shape || pack.axis < -rank || pack.axis >= rank) return;
    const int64_t axis = (pack.axis + rank) % rank;
    shape->insert(shape->begin() + axis, static_cast<int64_t>(in_.size()));
    out_.shape = std::move(shape);
    if (axis == 0) JoinElements(in_);
  }

  void operator()(const schema::Unpack& unpack) {
    const int rank = in_[0]->rank();
    if (unpack.axis < -rank || unpack.axis >= rank) return;
    Shape shape = *in_[0]->shape;
    shape.erase(shape.begin() + (unpack.axis + rank) % rank);
    const auto& elements = in_[0]->elements;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i].shape = shape;
      if (rank == 1 && elements && elements->size() == outputs_.size()) {
        outputs_[i].elements = {{(*elements)[i]}};
      }
    }
  }

  void operator()(const schema::StridedSlice& slice) {
    const auto begin = ShapeIn(in_[1]);
    const auto end = ShapeIn(in_[2]);
    const auto strides = IntegersOf(in_[3]);
    const int rank = in_[0]->rank();
    if (!begin || !end || !strides || rank < 0) return;
    const size_t count = strides->size();
    if (begin->size() != count || end->size() != count || count > 31) return;
    const auto has = [](int64_t mask, size_t i) { return (mask >> i & 1) != 0; };
    int named = 0;
    for (size_t i = 0; i < count; ++i) {
      named += has(slice.ellipsis_mask | slice.new_axis_mask, i) ? 0 : 1;
    }
    if (named > rank || std::popcount(static_cast<uint64_t>(slice.ellipsis_mask)) > 1) return;

    Shape shape;
    std::optional<std::pair<int64_t, int64_t>>
        rows;  // The first and the step, if only those are cut.
    int axis = 0;
    for (size_t i = 0; i < count; ++i) {
      const int64_t stride = (*strides)[i];
      if (has(slice.ellipsis_mask, i)) {
        for (int left = rank - named; left > 0; --left) shape.push_back(in_[0]->dim(axis++));
      } else if (has(slice.new_axis_mask, i)) {
        shape.emplace_back(1);
      } else if (stride == 0) {
        return;
      } else if (has(slice.shrink_axis_mask, i)) {
        if (stride < 0 || !Shrink((*begin)[i], in_[0]->dim(axis++))) return;
      } else {
        const Slicing slicing = {has(slice.begin_mask, i) ? nullptr : &(*begin)[i],
                                 has(slice.end_mask, i) ? nullptr : &(*end)[i], stride};
        const auto [first, length] = Resolve(symbols_, slicing, in_[0]->dim(axis++));
        shape.push_back(length);
        TakeElements(first, length, stride);
        if (count == 1) rows = {first, stride};
      }
    }
    while (axis < rank) shape.push_back(in_[0]->dim(axis++));
    out_.shape = shape;
    if (const Dim width = in_[0]->dim(1); rows && rank == 2)
      MoveMatrixElements(symbols_.Multiply(width, rows->first),
                         symbols_.Multiply(width, rows->second), 1);
    // TensorFlow takes all of a matrix in this way when it pads for a dilated convolution.
    if (shape == in_[0]->shape && std::ranges::count(*strides, 1) == std::ssize(*strides))
      out_.elements = in_[0]->elements;
  }

 private:
  void Reshape() {
    std::optional<Shape> shape = ShapeIn(in_[1]);
    if (!shape) return;
    Dim others = 1;
    for (Dim& dim : *shape) {
      if (dim == -1) continue;
      if (!symbols_.IsSize(dim)) dim = Dim::Unknown();
      others = symbols_.Multiply(others, dim);
    }
    if (std::count(shape->begin(), shape->end(), -1) > 1) return;
    const Dim total = in_[0]->shape ? symbols_.Product(*in_[0]->shape) : Dim::Unknown();
    Dim rest = symbols_.ExactQuotient(total, others);
    if (!rest.known) rest = symbols_.FloorDiv(total, others);
    std::replace(shape->begin(), shape->end(), Dim(-1), rest);
    out_ = {out_.dtype, shape, in_[0]->elements};
  }

  void ExpandDims() {
    const std::optional<int> axis = AxisOf(in_[1], in_[0]->rank() + 1);
    if (!axis) return;
    out_ = {out_.dtype, in_[0]->shape, in_[0]->elements};
    out_.shape->insert(out_.shape->begin() + *axis, 1);
  }

  void Transpose() {
    if (const std::optional<Axes> axes = PermutationOf(node_)) {
      out_.shape.emplace();
      for (const int32_t axis : *axes) out_.shape->push_back(in_[0]->dim(axis));
      if (*axes == Axes{1, 0}) MoveMatrixElements(0, 1, in_[0]->dim(1));
    } else if (const auto order = ShapeIn(in_[1])) {
      out_.shape = Shape(order->size(), Dim::Unknown());
    }
  }

  void Slice() {
    const auto begin = ShapeIn(in_[1]);
    auto shape = ShapeIn(in_[2]);
    if (!begin || !shape || begin->size() != shape->size()) return;
    for (size_t i = 0; i < shape->size(); ++i) {
      Dim& dim = (*shape)[i];
      if (dim == -1) {
        dim = symbols_.Subtract(in_[0]->dim(static_cast<int>(i)), (*begin)[i]);
      } else if (!symbols_.IsSize(dim)) {
        dim = Dim::Unknown();
      }
    }
    out_.shape = shape;
    if (shape->size() == 1 && begin->front().is_constant()) {
      TakeElements(begin->front().offset, shape->front(), 1);
    }
  }

  void Tile() {
    out_.shape = ShapeIn(in_[1]);
    for (int axis = 0; axis < out_.rank(); ++axis) {
      (*out_.shape)[axis] = symbols_.Multiply(out_.dim(axis), in_[0]->dim(axis));
    }
  }

  void Pad() {
    const auto pads = ElementsOf(in_[1]);
    if (!pads || in_[1]->rank() != 2 || in_[1]->dim(1) != 2) return;
    out_.shape.emplace();
    for (size_t i = 0; i < pads->size(); i += 2) {
      const Dim added = symbols_.Add((*pads)[i], (*pads)[i + 1]);
      out_.shape->push_back(symbols_.Add(in_[0]->dim(out_.rank()), added));
    }
  }

  void Concat() {
    const Values parts(in_.begin(), in_.end() - 1);
    const std::optional<int> axis = AxisOf(in_.back(), in_[0]->rank());
    if (!axis) return;
    out_.shape = CommonShape(parts, *axis);
    if (*axis == 0) JoinElements(parts);
  }

  void Split(Value whole, Value axis_input, Value sizes_input) {
    for (Type& output : outputs_) output.dtype = whole->dtype;
    const std::optional<int> axis = AxisOf(axis_input, whole->rank());
    if (!axis) return;
    const auto count = static_cast<int64_t>(outputs_.size());
    const Shape even(count, symbols_.FloorDiv(whole->dim(*axis), count));
    const std::optional<Shape> sizes = sizes_input ? ShapeIn(sizes_input) : even;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const bool given = sizes && i < sizes->size() && symbols_.IsSize((*sizes)[i]);
      outputs_[i].shape = whole->shape;
      (*outputs_[i].shape)[*axis] = given ? (*sizes)[i] : Dim::Unknown();
    }
    if (whole->rank() == 1 && whole->elements) SplitElements(*whole->elements);
  }

  // tf.signal.frame takes a shape apart in this way.
  void SplitElements(std::span<const Dim> rest) {
    Dim total = 0;
    for (const Type& part : outputs_)
      total = part.dim(0).is_constant() ? symbols_.Add(total, part.dim(0)) : Dim::Unknown();
    if (!Same(total, std::ssize(rest))) return;
    for (Type& part : outputs_) {
      part.elements.emplace(rest.begin(), rest.begin() + part.dim(0).offset);
      rest = rest.subspan(part.dim(0).offset);
    }
  }

  void Gather() {
    const std::optional<int> axis = AxisOf(in_[2], in_[0]->rank());
    if (!axis || !in_[1]->shape) return;
    Shape shape = *in_[0]->shape;
    shape.insert(shape.erase(shape.begin() + *axis), in_[1]->shape->begin(), in_[1]->shape->end());
    out_.shape = shape;
    if (const auto indices = IntegersOf(in_[1])) PickElements(*indices);
  }

  void EnsureShape() {
    out_.shape = ShapeIn(in_[1]);
    for (int axis = 0; axis < out_.rank(); ++axis) {
      if (!symbols_.IsSize(out_.dim(axis)))
        (*out_.shape)[axis] = in_[0]->rank() == out_.rank() ? in_[0]->dim(axis) : Dim::Unknown();
    }
  }

  // False if the index is out of range.
  bool Shrink(const Dim& index, const Dim& size) {
    if (!index.is_constant() || !size.is_constant()) return true;
    if (index.offset < -size.offset || index.offset >= size.offset) return false;
    PickElements({index.offset < 0 ? index.offset + size.offset : index.offset});
    return true;
  }

  // The shape that all the parts must have, with their sizes summed along `joined`. Where two
  // disagree, as declared sizes can, the op will fail, and neither size is the result's.
  std::optional<Shape> CommonShape(const Values& parts, int joined) {
    std::optional<Shape> shape = parts[0]->shape;
    for (int axis = 0; axis < parts[0]->rank(); ++axis) {
      Dim& dim = (*shape)[axis];
      for (size_t i = 1; i < parts.size(); ++i) {
        const Dim other = parts[i]->dim(axis);
        if (axis == joined) {
          dim = symbols_.Add(dim, other);
        } else if (other.is_constant() && dim.is_constant() && other != dim) {
          dim = Dim::Unknown();
          break;
        } else if (other.is_constant()) {
          dim = other;
        }
      }
    }
    return shape;
  }

  void JoinElements(const Values& parts) {
    std::vector<Dim> all;
    for (const Value part : parts) {
      const auto elements = ElementsOf(part);
      if (!elements || all.size() > kMaxFollowedElements) return;
      all.insert(all.end(), elements->begin(), elements->end());
    }
    out_.elements = all;
  }

  void TakeElements(int64_t first, const Dim& count, int64_t stride) {
    if (!count.is_constant() || count.offset > kMaxFollowedElements || !in_[0]->elements ||
        first > kMaxFollowedElements) {
      return;
    }
    std::vector<int64_t> indices;
    indices.reserve(std::max<int64_t>(count.offset, 0));
    for (int64_t i = 0; i < count.offset; ++i) indices.push_back(first + i * stride);
    PickElements(indices);
  }

  // torch.onnx.export reverses and transposes the amounts of a padding as a matrix.
  void MoveMatrixElements(const Dim& first, const Dim& row_step, const Dim& column_step) {
    const Shape all = {first, row_step, column_step, out_.dim(0), out_.dim(1)};
    if (!in_[0]->elements || !std::ranges::all_of(all, &Dim::is_constant)) return;
    out_.elements.emplace();
    for (int64_t i = 0; i < out_.dim(0).offset * out_.dim(1).offset; ++i) {
      const int64_t row = i / out_.dim(1).offset, column = i % out_.dim(1).offset;
      out_.elements->push_back(
          in_[0]->elements->at(first.offset + row * row_step.offset + column * column_step.offset));
    }
  }

  void PickElements(const std::vector<int64_t>& indices) {
    const auto& elements = in_[0]->elements;
    if (!elements || in_[0]->rank() != 1) return;
    std::vector<Dim> picked;
    for (const int64_t index : indices) {
      if (index < 0 || index >= static_cast<int64_t>(elements->size())) return;
      picked.push_back((*elements)[index]);
    }
    out_.elements = picked;
  }

  Symbols& symbols_;
  const Node& node_;
  const Values& in_;
  std::vector<Type>& outputs_;
  Type& out_;
};

template <typename Operation>
Types InferMoved(const Operation& operation, const Site& site) {
  if (site.outputs == 0) return {};
  Types types(site.outputs, Type{site.in[0]->dtype});
  LayoutInference(site.symbols, site.node, types)(operation);
  return types;
}

}  // namespace

Types Infer(const schema::Layout& layout, const Site& site) { return InferMoved(layout, site); }
Types Infer(const schema::Squeeze& squeeze, const Site& site) { return InferMoved(squeeze, site); }
Types Infer(const schema::Pack& pack, const Site& site) { return InferMoved(pack, site); }
Types Infer(const schema::Unpack& unpack, const Site& site) { return InferMoved(unpack, site); }
Types Infer(const schema::StridedSlice& slice, const Site& site) { return InferMoved(slice, site); }

Types Infer(const schema::Shape& shape, const Site& site) {
  const Value tensor = site.in[0];
  return {{shape.dtype, Shape{tensor->shape ? tensor->rank() : Dim::Unknown()}, tensor->shape}};
}

Types Infer(const schema::Constant& constant, const Site& /*site*/) {
  Type type = {constant.dtype, Shape(constant.shape.begin(), constant.shape.end())};
  if (!IsIntegral(constant.dtype)) return {type};
  type.elements.emplace();
  const size_t width = SizeOf(constant.dtype);
  for (size_t at = 0; at < constant.bytes.size(); at += width) {
    int64_t element = 0;
    std::memcpy(&element, &constant.bytes[at], width);
    type.elements->emplace_back(width == 4 ? static_cast<int32_t>(element) : element);
  }
  return {type};
}

}  // namespace zentf::ir
