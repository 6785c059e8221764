"""Arithmetic on each element by itself, casts, and the ops that make tensors from numbers."""

import functools
import math
from typing import Any

import torch

from zentf._torch.builder import Builder, Value, need, wide
from zentf._torch.lowering import lowers

_SMOOTH = {
    "sqrt": "Sqrt",
    "rsqrt": "Rsqrt",
    "reciprocal": "Reciprocal",
    "exp": "Exp",
    "expm1": "Expm1",
    "log": "Log",
    "log1p": "Log1p",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "erf": "Erf",
    "erfc": "Erfc",
    "silu": "Swish",
    "mish": "Mish",
}
# The last bit of a 16-bit operand can change all of their result.
_SENSITIVE = {"sin": "Sin", "cos": "Cos", "tan": "Tan"}
_ROUNDING = {"floor": "Floor", "ceil": "Ceil", "round": "Round"}

# The engine's names for an operation on floats, and on integers or truth values.
_NAMES = {
    "add": ("Add", "Add", "LogicalOr"),
    "sub": ("Sub", "Sub", None),
    "mul": ("Mul", "Mul", "LogicalAnd"),
    "maximum": ("Max", "Maximum", "LogicalOr"),
    "minimum": ("Min", "Minimum", "LogicalAnd"),
    "floor_divide": (None, "FloorDiv", None),
    "remainder": (None, "FloorMod", None),
    "bitwise_and": (None, "BitwiseAnd", "LogicalAnd"),
    "bitwise_or": (None, "BitwiseOr", "LogicalOr"),
    "bitwise_xor": (None, "BitwiseXor", "NotEqual"),
    "where": ("Select", "Select", "Select"),
}


def apply(g: Builder, op: str, *operands: str) -> str:
    """Return one of those, of operands that are in the result's type."""
    kind = 0 if g.dtype.is_floating_point else 2 if g.dtype == torch.bool else 1
    name = _NAMES[op][kind]
    need(name, "type", f"we do not have it for {g.dtype}")
    return g.add(f"Integer{{{name}}}" if kind else str(name), *operands)


def scaled(g: Builder, operand: str, factor: Any) -> str:
    return operand if factor == 1 else apply(g, "mul", operand, g.operand(factor))


def _floats(g: Builder, x: Value) -> str:
    """Tracing lets an activation of integers pass, for which PyTorch then raises."""
    need(g.dtype.is_floating_point, "type", f"we do not have it for {g.dtype}")
    return g.operand(x)


def _need_numbers(g: Builder) -> None:
    need(g.dtype != torch.bool, "type", "it is arithmetic on truth values")


def _smooth(name: str, g: Builder, x: Value) -> str:
    return g.add(name, _floats(g, x))


def _sensitive(name: str, g: Builder, x: Value) -> str:
    return g.add(name, g.exact(x))


def _rounding(name: str, g: Builder, x: Value) -> str | Value:
    _need_numbers(g)
    return g.add(name, g.exact(x)) if x.dtype.is_floating_point else x


for _table, _function in ((_SMOOTH, _smooth), (_SENSITIVE, _sensitive), (_ROUNDING, _rounding)):
    for _op, _name in _table.items():
        lowers(_op)(functools.partial(_function, _name))


def _binary(op: str, g: Builder, a: Any, b: Any, alpha: Any = 1) -> str:
    return apply(g, op, g.operand(a), scaled(g, g.operand(b), alpha))


for _op in ("add", "sub", "mul", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor"):
    lowers(f"{_op}.Tensor", f"{_op}.Scalar")(functools.partial(_binary, _op))
for _op in ("maximum", "minimum", "floor_divide"):
    lowers(_op)(functools.partial(_binary, _op))


@lowers("rsub.Scalar", "rsub.Tensor")
def _rsub(g: Builder, a: Value, b: Any, alpha: Any = 1) -> str:
    return _binary("sub", g, b, a, alpha)


@lowers("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def _div(g: Builder, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode is None:
        return g.add("Div", g.operand(a), g.operand(b))
    need(rounding_mode == "floor", "attribute", "it rounds towards zero")
    return _binary("floor_divide", g, a, b)


@lowers("neg")
def _neg(g: Builder, x: Value) -> str:
    return g.add("Neg", g.operand(x)) if g.dtype.is_floating_point else _binary("sub", g, 0, x)


@lowers("abs")
def _abs(g: Builder, x: Value) -> str | Value:
    _need_numbers(g)
    if g.dtype.is_floating_point:
        return g.add("Abs", g.operand(x))
    return apply(g, "maximum", x.name, _neg(g, x)) if g.dtype.is_signed else x


@lowers("sign")
def _sign(g: Builder, x: Value) -> str:
    return apply(g, "sub", *(g.cast(_compare(op, g, x, 0), wide(g.dtype)) for op in ("gt", "lt")))


@lowers("log2")
def _log2(g: Builder, x: Value) -> str:
    return g.add("Div", _smooth("Log", g, x), math.log(2))


@lowers("log10")
def _log10(g: Builder, x: Value) -> str:
    return g.add("Div", _smooth("Log", g, x), math.log(10))


@lowers("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(g: Builder, base: Any, exponent: Any) -> str:
    need(not isinstance(exponent, bool), "type", "its exponent is a truth value")
    x = g.operand(base)
    match exponent if isinstance(exponent, int | float) else None:
        case 1:
            return x
        case 2:
            return apply(g, "mul", x, x)
        case 3:
            return apply(g, "mul", apply(g, "mul", x, x), x)
    need(g.dtype.is_floating_point, "type", "it is a power of integers")
    # PyTorch has these by themselves too, with their answers for infinities and for -0.
    roots = {0.5: "Sqrt", -0.5: "Rsqrt", -1: "Reciprocal"}
    if isinstance(exponent, int | float) and exponent in roots:
        return g.add(roots[exponent], x)
    return g.add("Pow", x, g.operand(exponent))


@lowers("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor")
def _clamp(g: Builder, x: Value, min: Any = None, max: Any = None) -> str:
    _need_numbers(g)
    if g.dtype.is_floating_point and (min, max) == (0, 6):
        return g.add("Relu6", g.operand(x))
    result = g.operand(x)
    for op, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            _need_in_range(g, bound)
            result = apply(g, op, result, g.operand(bound))
    return result


@lowers("clamp_max", "clamp_max.Tensor")
def _clamp_max(g: Builder, x: Value, max: Any) -> str:
    return _clamp(g, x, None, max)


@lowers("hardtanh")
def _hardtanh(g: Builder, x: Value, min_val: Any = -1, max_val: Any = 1) -> str:
    return _clamp(g, x, min_val, max_val)


@lowers("relu")
def _relu(g: Builder, x: Value) -> str:
    return g.add("Relu", g.operand(x)) if g.dtype.is_floating_point else _clamp(g, x, 0)


@lowers("leaky_relu", "_prelu_kernel")
def _leaky_relu(g: Builder, x: Value, negative_slope: Any = 0.01) -> str:
    return g.add("LeakyRelu", _floats(g, x), g.operand(negative_slope))


@lowers("gelu")
def _gelu(g: Builder, x: Value, approximate: str = "none") -> str:
    return g.add("Gelu" if approximate == "none" else "GeluByTanh", _floats(g, x))


@lowers("elu")
def _elu(g: Builder, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> str:
    need(input_scale == 1, "attribute", "it scales its input")
    return scaled(g, g.add("LeakyRelu", g.add("Elu", _floats(g, x)), g.operand(alpha)), scale)


@lowers("softplus")
def _softplus(g: Builder, x: Value, beta: Any = 1, threshold: Any = 20) -> str:
    given = _floats(g, x)
    steeper = scaled(g, given, beta)
    curve = g.add("Softplus", steeper)
    curve = curve if beta == 1 else g.add("Div", curve, g.operand(beta))
    return g.add("Select", g.add("Less", g.operand(threshold), steeper), given, curve)


@lowers("hardsigmoid")
def _hardsigmoid(g: Builder, x: Value) -> str:
    return g.add("Mul", g.add("Relu6", g.add("Add", _floats(g, x), 3.0)), 1 / 6)


@lowers("hardswish")
def _hardswish(g: Builder, x: Value) -> str:
    return g.add("HardSwish", _floats(g, x), 1 / 6, 1.0)


# Truth values

# On integers; and on floats, as the opcode, whether its operands swap and whether it is negated.
_COMPARISONS = {
    "eq": ("Equal", "Equal", False, False),
    "ne": ("NotEqual", "Equal", False, True),
    "lt": ("Less", "Less", False, False),
    "le": ("LessEqual", "LessEqual", False, False),
    "gt": ("Greater", "Less", True, False),
    "ge": ("GreaterEqual", "LessEqual", True, False),
}


def _compare(op: str, g: Builder, a: Value, b: Any) -> str:
    other = b.example if isinstance(b, Value) else b if isinstance(b, int | float) else 0
    dtype = torch.result_type(a.example, other)
    operands = [g.exact(a, dtype), g.exact(b, dtype)]
    on_integers, opcode, swaps, negates = _COMPARISONS[op]
    if not dtype.is_floating_point:
        return g.add(f"Integer{{{on_integers}}}", *operands)
    truth = g.add(opcode, *(reversed(operands) if swaps else operands))
    return g.cast(g.add("Sub", 1.0, truth) if negates else truth, torch.bool)


for _op in _COMPARISONS:
    lowers(f"{_op}.Tensor", f"{_op}.Scalar")(functools.partial(_compare, _op))


@lowers("isnan")
def _isnan(g: Builder, x: Value) -> str:
    return _compare("ne", g, x, x)


@lowers("isinf")
def _isinf(g: Builder, x: Value) -> str:
    size = g.add("Abs", g.operand(x, torch.float32))
    return g.cast(g.add("Equal", size, math.inf), torch.bool)


for _op in ("and", "or", "xor"):
    lowers(f"logical_{_op}")(functools.partial(_binary, f"bitwise_{_op}"))


@lowers("logical_not", "bitwise_not")
def _not(g: Builder, x: Value) -> str:
    if g.dtype == torch.bool:
        return g.add("Integer{LogicalNot}", g.operand(x))
    return apply(g, "bitwise_xor", x.name, g.cast(-1, g.dtype))


@lowers("where.self")
def _where(g: Builder, condition: Value, a: Any, b: Any) -> str:
    return apply(g, "where", g.operand(condition, torch.bool), g.operand(a), g.operand(b))


@lowers("masked_fill.Scalar", "masked_fill.Tensor")
def _masked_fill(g: Builder, x: Value, mask: Value, value: Any) -> str:
    _need_in_range(g, value)
    return _where(g, mask, value, x)


# Casts, and tensors from numbers


@lowers("_to_copy", "prims::convert_element_type")
def _to_copy(g: Builder, x: Value, _dtype: torch.dtype | None = None) -> str | Value:
    if x.dtype == g.dtype:
        return x
    if x.is_fixed and wide(g.dtype) != g.dtype:  # As autocast's copy of a weight, which is kept.
        return Value(g.cast(g.operand(x), g.dtype), g.dtype, g.result)
    holds_all = x.dtype.itemsize == 1
    return g.operand(x) if holds_all else g.exact(x)


@lowers("copy")
def _copy(g: Builder, _target: Value, source: Value, _non_blocking: bool = False) -> str:
    return g.broadcast(g.operand(source), g.shape)


def _need_in_range(g: Builder, number: Any) -> None:
    is_open = not isinstance(number, Value | int | float)
    need(not (is_open and g.dtype.itemsize == 1), "type", "a number may not fit its type")
    if g.dtype.is_floating_point and isinstance(number, int | float):
        overflows = torch.finfo(g.dtype).max < abs(number) < math.inf
        need(not overflows, "type", "a number does not fit its type")


def _filled(g: Builder, number: Any) -> str:
    _need_in_range(g, number)
    return g.broadcast(g.operand(number), g.shape) if g.shape else g.operand(number)


@lowers("scalar_tensor", "full", "full_like", "new_full", "fill.Scalar", "fill.Tensor")
def _full(g: Builder, *arguments: Any) -> str:
    return _filled(g, arguments[-1])


@lowers(
    "zeros", "zeros_like", "new_zeros", "zero", "empty.memory_format", "empty_like", "new_empty"
)
def _zeros(g: Builder, *_arguments: Any) -> str:
    return _filled(g, 0)


@lowers("ones", "ones_like", "new_ones")
def _ones(g: Builder, *_arguments: Any) -> str:
    return _filled(g, 1)


@lowers("arange.start", "arange.start_step")
def _arange(g: Builder, start: Any, _end: Any = None, step: Any = 1) -> str:
    """PyTorch counts in float64. We take the steps that are exact, as multiples of 1 / `unit`."""
    unit = max(x.as_integer_ratio()[1] if isinstance(x, float) else 1 for x in (start, step))
    need(unit == 1 or g.dtype.is_floating_point, "type", "it counts integers in fractions")
    start, step = (int(x * unit) if isinstance(x, float) else x * unit for x in (start, step))
    is_small = all(abs(x) < 2**31 for x in (start, step) if isinstance(x, int))
    need(is_small or not g.dtype.is_floating_point, "rounding", "its steps need float64")
    counts = g.add("Integer{Range}", start, start + step * g.shape[0], step)
    return g.rounded(scaled(g, g.cast(counts, wide(g.dtype)), 1 / unit), g.dtype)


@lowers("arange")
def _count(g: Builder, _end: Any) -> str:
    return _arange(g, 0)
