#include "tensorflow_plugin/ir/inference.h"

#include <cstring>
#include <limits>

#include "tensorflow_plugin/ir/match.h"

namespace zentf::ir {
namespace {

using MaybeShape = std::optional<Shape>;

// Arithmetic on larger numbers might rely on int32 wrapping round, which a Dim does not.
bool IsModest(const Dim& dim, int64_t limit) {
  return dim.factor >= -limit && dim.factor <= limit && dim.offset >= -limit && dim.offset <= limit;
}

class Inference {
 public:
  Inference(Symbols& symbols, const Values& inputs) : symbols_(symbols), in_(inputs) {}

  std::optional<Type> operator()(const auto& /*operation*/) { return std::nullopt; }

  std::optional<Type> operator()(const schema::Elementwise& /*elementwise*/) {
    return Floats(BroadcastInputs());
  }
  std::optional<Type> operator()(const schema::Softmax& /*softmax*/) {
    return Floats(in_[0]->shape);
  }
  std::optional<Type> operator()(const schema::Norm& /*norm*/) { return Floats(in_[0]->shape); }

  std::optional<Type> operator()(const schema::MatMul& matmul) {
    const Value a = in_[0];
    const Value b = in_[1];
    Shape shape;
    if (!matmul.matrices_only) {
      if (a->rank() < 2 || b->rank() < 2) return Floats({});
      shape = symbols_.Broadcast(Shape(a->shape->begin(), a->shape->end() - 2),
                                 Shape(b->shape->begin(), b->shape->end() - 2));
    }
    shape.push_back(a->dim(matmul.transpose_a ? -1 : -2));
    shape.push_back(b->dim(matmul.transpose_b ? -2 : -1));
    return Floats(shape);
  }

  std::optional<Type> operator()(const schema::Conv& conv) {
    const Value filter = in_[1];
    const bool depthwise = conv.kind == schema::Conv::Kind::kDepthwise;
    const Dim channels = symbols_.Multiply(filter->dim(3), depthwise ? filter->dim(2) : 1);
    return Slide(conv.window, {filter->dim(0), filter->dim(1)}, channels);
  }
  std::optional<Type> operator()(const schema::Pool& pool) {
    return Slide(pool.window, {pool.size[0], pool.size[1]}, in_[0]->dim(3));
  }
  std::optional<Type> operator()(const schema::Resize& /*resize*/) {
    Shape size = ItemShape(in_[1]).value_or(Shape());
    if (size.size() != 2) size.assign(2, Dim::Unknown());
    return Floats(Shape{in_[0]->dim(0), size[0], size[1], in_[0]->dim(3)});
  }
  std::optional<Type> operator()(const schema::ConvTranspose& /*conv*/) {
    return Floats(ShapeIn(in_[0]));
  }

  std::optional<Type> operator()(const schema::Reduce& reduce) {
    const int rank = in_[0]->rank();
    const int first = reduce.first_axis + (reduce.first_axis < 0 ? rank : 0);
    if (first < 0 || first + reduce.axes > rank) return Floats({});
    Shape shape = *in_[0]->shape;
    shape.erase(shape.begin() + first, shape.begin() + first + reduce.axes);
    if (reduce.keep_dims) shape.insert(shape.begin() + first, reduce.axes, 1);
    return Floats(shape);
  }

  // With one part.
  std::optional<Type> operator()(const schema::Embedding& embedding) {
    const bool rows = embedding.parts[0].kind == schema::Lookup::Kind::kRows;
    MaybeShape shape = rows ? in_[1]->shape : Shape{Dim::Unknown()};
    if (shape) shape->push_back(in_[0]->dim(1));
    return Floats(shape);
  }

  std::optional<Type> operator()(const schema::Constant& constant) {
    Type type = {constant.dtype, Shape(constant.shape.begin(), constant.shape.end())};
    if (!IsIntegral(constant.dtype)) return type;
    type.elements.emplace();
    const size_t width = SizeOf(constant.dtype);
    for (size_t at = 0; at < constant.bytes.size(); at += width) {
      int64_t element = 0;
      std::memcpy(&element, &constant.bytes[at], width);
      type.elements->emplace_back(width == 4 ? static_cast<int32_t>(element) : element);
    }
    return type;
  }

  std::optional<Type> operator()(const schema::Shape& shape) {
    return Type{shape.dtype, Shape{in_[0]->shape ? in_[0]->rank() : Dim::Unknown()}, in_[0]->shape};
  }

  std::optional<Type> operator()(const schema::Cast& cast) {
    return Type{cast.dtype, in_[0]->shape,
                IsIntegral(cast.dtype) ? in_[0]->elements : std::nullopt};
  }

  std::optional<Type> operator()(const schema::Integer& integer) {
    if (integer.kind == IntegerKind::kRange) return Type{in_[0]->dtype, Shape{RangeLength()}};
    if (integer.kind == IntegerKind::kSelect) return Type{in_[1]->dtype, BroadcastInputs()};
    if (integer.kind >= IntegerKind::kLess) return Type{DType::kBool, BroadcastInputs()};
    Type type = {in_[0]->dtype, BroadcastInputs()};
    const auto& a = in_[0]->elements;
    const auto& b = in_[1]->elements;
    if (a && b && type.shape && (SameShape(in_[0], in_[1]) || a->size() == 1 || b->size() == 1)) {
      type.elements.emplace();
      for (size_t i = 0; i < (a->size() == 1 ? b->size() : a->size()); ++i) {
        type.elements->push_back(Evaluate(integer.kind, (*a)[i % a->size()], (*b)[i % b->size()]));
      }
    }
    return type;
  }

  std::optional<Type> operator()(const schema::List& list) {
    if (list.kind == ListKind::kGetItem) {
      const Values* source = Match(in_[0], ListKind::kFromTensor);
      if (!source || (*source)[0]->rank() < 1) return Type{list.element_dtype, ItemShape(in_[2])};
      const Shape& whole = *(*source)[0]->shape;
      return Type{list.element_dtype, Shape(whole.begin() + 1, whole.end())};
    }
    if (list.kind != ListKind::kStack) return Type{DType::kList};
    MaybeShape shape = ItemShape(in_[1]);
    if (shape) shape->insert(shape->begin(), list.num_elements);
    return Type{list.element_dtype, shape};
  }

 private:
  static Type Floats(MaybeShape shape) { return {DType::kFloat, std::move(shape)}; }

  MaybeShape ItemShape(Value sizes) {
    MaybeShape shape = ShapeIn(sizes);
    if (!shape) return shape;
    for (Dim& dim : *shape) dim = symbols_.IsSize(dim) ? dim : Dim::Unknown();
    return shape;
  }

  MaybeShape BroadcastInputs() {
    Shape shape;
    for (const Value input : in_) {
      if (!input->shape) return std::nullopt;
      shape = symbols_.Broadcast(shape, *input->shape);
    }
    return shape;
  }

  Type Slide(const schema::Window& window, const Shape& taps, const Dim& channels) {
    Shape shape = {in_[0]->dim(0), 0, 0, channels};
    for (size_t i = 0; i < 2; ++i) {
      const Dim reach =
          window.same ? 0 : symbols_.Multiply(symbols_.Add(taps[i], -1), window.dilations[i]);
      const int64_t extra = window.pads[2 * i] + window.pads[2 * i + 1] + window.strides[i] - 1;
      const Dim padded = symbols_.Add(in_[0]->dim(static_cast<int>(i) + 1), extra);
      shape[i + 1] = symbols_.FloorDiv(symbols_.Subtract(padded, reach), window.strides[i]);
    }
    return Floats(shape);
  }

  Dim RangeLength() {
    const auto start = ElementsOf(in_[0]);
    const auto limit = ElementsOf(in_[1]);
    if (!start || !limit || start->size() != 1 || limit->size() != 1 || IntegerOf(in_[2]) != 1) {
      return Dim::Unknown();
    }
    return symbols_.Subtract(limit->front(), start->front());
  }

  Dim Evaluate(IntegerKind kind, const Dim& a, const Dim& b) {
    const bool modest = IsModest(a, 1 << 16);
    switch (kind) {
      case IntegerKind::kAdd:
        return symbols_.Add(a, b);
      case IntegerKind::kSub:
        return symbols_.Subtract(a, b);
      case IntegerKind::kMul:
        return symbols_.Multiply(a, b);
      case IntegerKind::kFloorDiv:
        return modest ? symbols_.FloorDiv(a, b) : Dim::Unknown();
      case IntegerKind::kFloorMod:
        return modest ? symbols_.FloorMod(a, b) : Dim::Unknown();
      default:
        return Dim::Unknown();
    }
  }

  Symbols& symbols_;
  const Values& in_;
};

// The number of elements, if it is constant and small enough to follow them. Otherwise -1.
int64_t FollowedCount(const Type& type) {
  if (!IsIntegral(type.dtype) || !type.shape) return -1;
  int64_t count = 1;
  for (const Dim& dim : *type.shape) {
    if (!dim.is_constant() || dim.offset < 0 || dim.offset > kMaxFollowedElements) return -1;
    count *= dim.offset;
    if (count > kMaxFollowedElements) return -1;
  }
  return count;
}

}  // namespace

std::optional<std::vector<Dim>> ElementsOf(Value value) {
  if (value->elements) return value->elements;
  const int64_t count = FollowedCount(value.node->outputs[value.port]);
  return count < 0 ? std::nullopt : std::optional(std::vector<Dim>(count, Dim::Unknown()));
}

std::optional<Shape> ShapeIn(Value sizes) {
  return sizes->rank() == 1 ? ElementsOf(sizes) : std::nullopt;
}

std::vector<Type> InferTypes(Symbols& symbols, const Node& node, int outputs) {
  constexpr int kMaxRank = 32;
  const std::optional<Type> only = std::visit(Inference(symbols, node.inputs), *node.operation);
  std::vector<Type> types = only ? std::vector{*only} : InferLayoutTypes(symbols, node, outputs);
  for (Type& type : types) {
    if (type.rank() > kMaxRank && !As<schema::Constant>(node)) type.shape.reset();
    if (!type.elements) continue;
    if (FollowedCount(type) != static_cast<int64_t>(type.elements->size())) {
      type.elements.reset();
    } else if (type.dtype == DType::kInt32 && !As<schema::Constant>(node)) {
      for (Dim& element : *type.elements) {
        if (!IsModest(element, std::numeric_limits<int32_t>::max())) element = Dim::Unknown();
      }
    }
  }
  return types;
}

}  // namespace zentf::ir
