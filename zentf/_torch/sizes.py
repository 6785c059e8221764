"""Sizes that are not known until the call. PyTorch has them as SymPy expressions of symbols."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._sympy.functions import Max
from torch.utils._sympy.printers import PythonPrinter

Size = Any  # An int, or an expression.

_STAND_IN = 8  # For a size whose value the trace hides, as after mark_unbacked. Any above 1 does.


def size_of(number: int | torch.SymInt) -> Size:
    expression = number.node.expr if isinstance(number, torch.SymInt) else number
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def sizes_of(numbers: Iterable[int | torch.SymInt]) -> list[Size]:
    return [size_of(each) for each in numbers]


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else Max(size, 0)


def symbols_in(example: Any) -> set[sympy.Symbol]:
    """Return those of a traced value, such as a tensor's sizes and strides."""
    if isinstance(example, torch.Tensor):
        example = [*example.shape, *example.stride()]
    if isinstance(example, list | tuple):
        return set().union(*map(symbols_in, example))
    is_symbolic = isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
    return set(example.node.expr.free_symbols) if is_symbolic else set()


def evaluator(sizes: Sequence[Any], symbols: Sequence[sympy.Symbol]) -> Callable[..., Any]:
    """Return a function from the symbols' values to the sizes', which may be in nested lists."""
    scope = {"math": math, "torch": torch}
    function: Callable[..., Any] = sympy.lambdify(symbols, sizes, scope, PythonPrinter())
    function.__module__ = __name__  # An FX graph can call only a function that has one.
    return function


def _in_trace(number: Any) -> int:
    """Return what it was in the call that was traced, without making the graph depend on that."""
    return int(optimization_hint(number, _STAND_IN))


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Return its axes as they lay in the traced call, the outermost first."""
    strides = [_in_trace(stride) for stride in tensor.stride()]
    axes = range(tensor.dim())
    spread = [axis for axis in axes if _in_trace(tensor.shape[axis]) != 1 and strides[axis] != 0]
    ordered = iter(sorted(spread, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in spread else axis for axis in axes]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it had neither gaps nor repeats in the traced call."""
    count = 1
    for axis in reversed(memory_order(tensor)):
        size = _in_trace(tensor.shape[axis])
        if size != 1 and _in_trace(tensor.stride(axis)) != count:
            return False
        count *= size
    return True
