"""The ops that look along axes: reductions, softmax and the norms."""

import functools
import itertools
from typing import Any

import torch

from zentf._torch.builder import Builder, Value, need
from zentf._torch.lowering import lowers
from zentf._torch.sizes import Size

# PyTorch keeps a running sum in float64. Up to this length, float32 stays within 1e-5 of that.
_LONGEST_FLOAT_CUMSUM = 4096


def _axes(x: Value, dim: int | list[int] | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(x.axis(each) for each in dims) if x.rank else []


def _reduce(g: Builder, kind: str, operand: str, x: Value, dim: Any, keepdim: bool) -> str:
    axes = _axes(x, dim)
    if not g.dtype.is_floating_point:
        return g.add(f"DynamicReduce{{{kind} keep_dims={keepdim:d}}}", operand, axes)
    if kind == "Min":
        return g.add("Neg", _reduce(g, "Max", g.add("Neg", operand), x, dim, keepdim))
    # One step for each run of adjacent axes. They count from the end, so the first run goes first.
    for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        own = [axis - x.rank for _, axis in run]
        fields = f"{kind} first_axis={own[0]} axes={len(own)} keep_dims={keepdim:d}"
        operand = g.add(f"Reduce{{{fields}}}", operand)
    return operand


def _reduction(kind: str, g: Builder, x: Value, dim: Any = None, keepdim: bool = False) -> str:
    is_wide = g.dtype.itemsize > 1 or (g.dtype == torch.bool and kind != "Sum")
    need(is_wide, "type", f"we do not reduce {g.dtype}")
    return _reduce(g, kind, g.operand(x), x, dim, keepdim)


lowers("sum", "sum.dim_IntList")(functools.partial(_reduction, "Sum"))
lowers("mean", "mean.dim")(functools.partial(_reduction, "Mean"))
lowers("amax", "max", "any", "any.dim")(functools.partial(_reduction, "Max"))
lowers("amin", "min", "all", "all.dim")(functools.partial(_reduction, "Min"))


def _arg_extreme(
    least: bool, g: Builder, x: Value, dim: int | None = None, keepdim: bool = False
) -> str:
    need(x.dtype.itemsize > 1, "type", f"we do not search {x.dtype}")
    values, axis = g.exact(x, x.dtype), x.axis(dim or 0)
    if dim is None or not x.rank:
        values, axis = g.reshape(values, [-1]), 0
    if x.dtype.is_floating_point:
        # The first NaN wins, so a row that has one is replaced by the places of its NaNs.
        is_nan = g.add("Sub", 1.0, g.add("Equal", values, values))
        has_nan = g.add(f"Reduce{{Max first_axis={axis} keep_dims}}", is_nan)
        values = g.add("Select", has_nan, g.add("Neg", is_nan) if least else is_nan, values)
    return g.reshape(g.add(f"ArgExtreme{{least={least:d}}}", values, axis), g.shape)


lowers("argmax")(functools.partial(_arg_extreme, False))
lowers("argmin")(functools.partial(_arg_extreme, True))


def _extreme(kind: str, g: Builder, x: Value, dim: int, keepdim: bool = False) -> list[str]:
    return [_reduction(kind, g, x, dim, keepdim), _arg_extreme(kind == "Min", g, x, dim)]


lowers("max.dim")(functools.partial(_extreme, "Max"))
lowers("min.dim")(functools.partial(_extreme, "Min"))


@lowers("cumsum")
def _cumsum(g: Builder, x: Value, dim: int) -> str:
    need(g.dtype.itemsize > 1, "type", f"we do not add up {g.dtype}")
    if not x.rank:
        return g.operand(x)
    length = x.shape[dim]
    is_short = isinstance(length, int) and length <= _LONGEST_FLOAT_CUMSUM
    if g.dtype.is_floating_point and x.dtype == torch.bool:  # A count is exact in integers.
        return g.cast(g.add("Cumsum", g.operand(x, torch.int64), dim), torch.float32)
    need(
        is_short or not g.dtype.is_floating_point, "rounding", "its sum may be too long for float32"
    )
    return g.add("Cumsum", g.operand(x), dim)


def _along(operation: str, g: Builder, x: Value, dim: int, _wider: Any = None) -> str:
    need(x.rank > 0, "attribute", "it is of a scalar")
    need(x.dtype.is_floating_point, "type", f"we do not have it for {x.dtype}")
    axis, last = x.axis(dim), x.rank - 1
    result = g.add(operation, g.move_axis(g.operand(x), x.rank, axis, last))
    return g.move_axis(result, x.rank, last, axis)


lowers("_softmax")(functools.partial(_along, "Softmax"))
lowers("_safe_softmax")(functools.partial(_along, "Softmax{safe}"))
lowers("_log_softmax")(functools.partial(_along, "LogSoftmax"))


def _need_matching_types(x: Value, *parameters: Value | None) -> None:
    """PyTorch's norms take parameters that all have the input's type, or all float32."""
    types = {each.dtype for each in parameters if each is not None}
    match = x.dtype.is_floating_point and (types <= {x.dtype} or types == {torch.float32})
    need(match, "type", "its parameters have other types")


def _affine(g: Builder, operand: str, weight: Value | None, bias: Value | None) -> str:
    for opcode, term in (("Mul", weight), ("Add", bias)):
        if term is not None:
            operand = g.add(opcode, operand, g.operand(term))
    return operand


@lowers("native_layer_norm")
def _layer_norm(
    g: Builder, x: Value, shape: list[Size], weight: Value | None, bias: Value | None, eps: float
) -> list[str]:
    _need_matching_types(x, weight, bias)
    fields = f"first_axis={-len(shape)} axes={len(shape)} epsilon={g.operand(eps)}"
    return [_affine(g, g.add(f"Norm{{{fields}}}", g.operand(x)), weight, bias)]


def _channels_last(g: Builder, x: Value) -> str:
    return g.move_axis(g.operand(x), x.rank, 1, x.rank - 1)


def _group_norm(
    g: Builder, x: Value, weight: Value | None, bias: Value | None, groups: Size, eps: float
) -> list[str]:
    _need_matching_types(x, weight, bias)
    need(isinstance(groups, int), "unknown_shape", "its number of groups is not a constant")
    normal = g.add(f"GroupNorm{{groups={groups} epsilon={g.operand(eps)}}}", _channels_last(g, x))
    return [g.move_axis(_affine(g, normal, weight, bias), x.rank, x.rank - 1, 1)]


@lowers("native_group_norm")
def _native_group_norm(
    g: Builder, x: Value, weight: Value | None, bias: Value | None, *sizes_and_eps: Any
) -> list[str]:
    return _group_norm(g, x, weight, bias, *sizes_and_eps[-2:])


@lowers("_native_batch_norm_legit.no_stats")
def _instance_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    _momentum: float,
    eps: float,
) -> list[str]:
    """An instance norm arrives as the batch norm of one example that has everyone's channels."""
    need(training and x.shape[0] == 1, "training", "it takes the statistics of a batch")
    return _group_norm(g, x, weight, bias, 0, eps)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> list[str]:
    _need_matching_types(x, weight, bias, mean, variance)
    scale = _affine(
        g, g.add("Rsqrt", g.add("Add", g.operand(variance), g.operand(eps))), weight, None
    )
    normal = g.add("Mul", g.add("Sub", _channels_last(g, x), g.operand(mean)), scale)
    return [g.move_axis(_affine(g, normal, None, bias), x.rank, x.rank - 1, 1)]
