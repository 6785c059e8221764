#include "engine/ir/builder.h"

#include <algorithm>

namespace zentf::ir {
namespace {

bool IsConstant(const Dim& dim) { return dim.is_constant(); }

// Little-endian, so the low bytes of an int64 serve for the narrower integers.
template <typename Element>
std::string BytesOf(Element element, DType dtype) {
  return {reinterpret_cast<const char*>(&element), std::min(sizeof(element), SizeOf(dtype))};
}

schema::Constant IntegerConstant(const std::vector<Dim>& elements, const Shape& shape,
                                 DType dtype) {
  schema::Constant constant = {dtype, {}, {}};
  for (const Dim& dim : shape) constant.shape.push_back(dim.offset);
  for (const Dim& element : elements) constant.bytes += BytesOf(element.offset, dtype);
  return constant;
}

}  // namespace

Value Builder::Constant(const schema::Constant& constant) {
  Value& value = constants_[{constant.dtype, constant.shape, constant.bytes}];
  if (!value) value = Add(constant, {});
  return value;
}

Value Builder::Scalar(float value, DType dtype) {
  if (dtype == DType::kFloat) return Constant({dtype, {}, BytesOf(value, dtype)});
  if (dtype == DType::kBFloat16)
    return Constant({dtype, {}, BytesOf(BFloat16::From(value), dtype)});
  if (dtype == DType::kHalf) return Constant({dtype, {}, BytesOf(Half::From(value), dtype)});
  return Constant({dtype, {}, BytesOf(static_cast<int64_t>(value), dtype)});
}

Value Builder::Integer(const Dim& value, DType dtype) {
  if (value.is_constant()) return Constant(IntegerConstant({value}, {}, dtype));
  const Dim plain = symbols().Unfold(value);  // Both spellings are one node, with one description.
  Value& computed = integers_[plain];
  if (!computed) {
    computed = Compute(plain);
    computed->elements = {{plain}};
  }
  return Cast(Current(computed), dtype);
}

Value Builder::Compute(const Dim& dim) {
  Dim rest = dim;
  if (dim.offset != 0) {
    rest.offset = 0;
    return Apply(IntegerKind::kAdd, {Integer(rest), Integer(dim.offset)});
  }
  if (dim.factor != 1) {
    rest.factor = 1;
    return Apply(IntegerKind::kMul, {Integer(rest), Integer(dim.factor)});
  }
  if (dim.symbols[1] == 0) return Compute(Symbol(symbols()[dim.symbols[0]]));
  Dim first = dim;
  first.symbols = {dim.symbols[0]};
  *std::shift_left(rest.symbols.begin(), rest.symbols.end(), 1) = 0;
  return Apply(IntegerKind::kMul, {Integer(rest), Integer(first)});
}

Value Builder::Compute(const Symbol& symbol) {
  if (symbol.kind == Symbol::Kind::kAxis) {
    const Value tensor = symbol.node->output(symbol.port);
    Node*& sizes = sizes_[tensor];
    if (!sizes) {
      const Value shape = Add(schema::Shape{DType::kInt64}, {tensor});
      sizes = Add(schema::Unpack{0}, {shape}, tensor->rank()).node;
    }
    return sizes->output(symbol.axis);
  }
  Value result = Integer(symbol.operands[0]);
  for (size_t i = 1; i < symbol.operands.size(); ++i) {
    const Value next = Integer(symbol.operands[i]);
    if (symbol.kind == Symbol::Kind::kBroadcast) {
      // Sizes that do not broadcast give a number that no operation accepts as a size.
      const auto equal = [&](Value a, Value b) { return Apply(IntegerKind::kEqual, {a, b}); };
      const Value fits =
          Apply(IntegerKind::kLogicalOr, {equal(next, Integer(1)), equal(next, result)});
      const Value kept = Apply(IntegerKind::kSelect, {fits, result, Integer(-2)});
      result = Apply(IntegerKind::kSelect, {equal(result, Integer(1)), next, kept});
    } else {
      const IntegerKind kind = symbol.kind == Symbol::Kind::kSum        ? IntegerKind::kAdd
                               : symbol.kind == Symbol::Kind::kFloorDiv ? IntegerKind::kFloorDiv
                               : symbol.kind == Symbol::Kind::kMaximum  ? IntegerKind::kMaximum
                                                                        : IntegerKind::kFloorMod;
      result = Apply(kind, {result, next});
    }
  }
  return result;
}

Value Builder::Integers(const std::vector<Dim>& values, DType dtype) {
  Value& vector = vectors_[{dtype, values}];
  if (vector) return Current(vector);
  if (std::all_of(values.begin(), values.end(), IsConstant)) {
    return vector = Constant(IntegerConstant(values, {static_cast<int64_t>(values.size())}, dtype));
  }
  if (dtype != DType::kInt64) return vector = Cast(Integers(values), dtype);
  Values scalars;
  for (const Dim& value : values) scalars.push_back(Integer(value));
  return vector = Add(schema::Pack{0}, scalars);
}

Value Builder::Canonical(Value value) {
  if (!value->elements) return value;
  const std::vector<Dim>& elements = *value->elements;
  if (std::all_of(elements.begin(), elements.end(), IsConstant)) {
    return Constant(IntegerConstant(elements, *value->shape, value->dtype));
  }
  if (value->rank() > 1 || std::count(elements.begin(), elements.end(), Dim::Unknown()) > 0) {
    return value;
  }
  return value->rank() == 0 ? Integer(elements[0], value->dtype) : Integers(elements, value->dtype);
}

Value Builder::Apply(Opcode opcode, Values operands) {
  // The checks that are sure to pass need not be made.
  if (opcode == Opcode::kSelectSame && SameShape(operands[0], operands[1]) &&
      SameShape(operands[0], operands[2])) {
    opcode = Opcode::kSelect;
  }
  if ((opcode == Opcode::kAddSame && SameShape(operands[0], operands[1])) ||
      (opcode == Opcode::kBiasAdd && operands[1]->rank() == 1 &&
       Same(operands[0]->dim(-1), operands[1]->dim(0)))) {
    opcode = Opcode::kAdd;
  }
  int rank = 0;
  for (const Value operand : operands) {
    if (!As<schema::Constant>(operand)) rank = std::max(rank, operand->rank());
  }
  Instruction instruction = {opcode, {}};
  for (size_t i = 0; i < operands.size(); ++i) {
    instruction.operands[i] = Operand::Input(static_cast<int>(i));
    const auto* constant = As<schema::Constant>(operands[i]);
    if (constant && constant->bytes.size() == SizeOf(constant->dtype) &&
        operands[i]->rank() <= rank && !ChecksShapes(opcode)) {
      operands[i] = Constant({constant->dtype, {}, constant->bytes});
    }
  }
  return Add(schema::Elementwise{{instruction}}, std::move(operands));
}

Value Builder::Cast(Value value, DType dtype) {
  if (value->dtype == dtype) return value;
  const std::optional<float> scalar = ScalarOf(value);
  const bool truncates = IsFloating(value->dtype) && (IsIntegral(dtype) || IsByte(dtype));
  if (scalar && !truncates) {
    return Scalar(dtype == DType::kBool && *scalar != 0 ? 1 : *scalar, dtype);
  }
  return Add(schema::Cast{dtype}, {value});
}

Value Builder::Range(const Dim& begin, const Dim& end, DType dtype) {
  return Apply(IntegerKind::kRange,
               {Integer(begin, dtype), Integer(end, dtype), Integer(1, dtype)});
}

Value Builder::Reshape(Value value, const Shape& shape) {
  while (value->shape != shape && IsView(*this, *value.node)) value = value.node->inputs[0];
  if (value->shape == shape) return value;
  Shape sizes = shape;
  if (std::count_if(sizes.begin(), sizes.end(), IsConstant) + 1 == std::ssize(sizes) &&
      std::count(sizes.begin(), sizes.end(), 0) == 0) {
    *std::find_if_not(sizes.begin(), sizes.end(), IsConstant) = -1;
  }
  const Value reshaped = Apply(LayoutKind::kReshape, {value, Integers(sizes)});
  reshaped->shape = shape;
  reshaped.node->owns_dims = false;
  return reshaped;
}

Value Builder::BroadcastTo(Value value, const Shape& shape) {
  return value->shape == shape ? value : Apply(LayoutKind::kBroadcastTo, {value, Integers(shape)});
}

Value Builder::Transpose(Value value, Axes axes) {
  while (const std::optional<Axes> inner = PermutationOf(*value.node)) {
    axes = Compose(*inner, axes);
    value = value.node->inputs[0];
  }
  Shape shape;
  Axes moved;
  for (const int32_t axis : axes) {
    shape.push_back(value->dim(axis));
    if (shape.back() != 1) moved.push_back(axis);
  }
  if (std::is_sorted(moved.begin(), moved.end())) return Reshape(value, shape);
  return Apply(LayoutKind::kTranspose, {value, Integers({axes.begin(), axes.end()})});
}

Value Builder::WithRank(Value value, int rank) {
  return value->shape ? value : Apply(LayoutKind::kEnsureShape, {value, Integers(Shape(rank, -1))});
}

}  // namespace zentf::ir
