"""Writes a graph in the engine's text form, which engine/compiler/parse.h describes.

The engine computes in float32 alone. So a tensor that PyTorch has in 16 bits is usually *stored* in
float32 here, and is rounded only where that could be seen: at a cast, at a comparison and where it
leaves the region. Weights, tables and caches are moved and looked up in their own type.
"""

import ctypes
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from zentf._torch.engine import TYPES
from zentf._torch.sizes import Size, sizes_of

_ROUNDINGS = {torch.bfloat16: "RoundToBFloat16", torch.float16: "RoundToFloat16"}

# SymPy's and PyTorch's functions of sizes, by the names of their classes.
_SIZE_FUNCTIONS = {
    "Add": "Add",
    "Mul": "Mul",
    "FloorDiv": "FloorDiv",
    "CleanDiv": "FloorDiv",
    "Mod": "FloorMod",
    "PythonMod": "FloorMod",
    "Max": "Maximum",
    "Min": "Minimum",
}


class Refusal(Exception):
    """The node stays with PyTorch. The codes are those of engine/base/refusal.h."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def need(condition: object, code: str, otherwise: str) -> None:
    if not condition:
        raise Refusal(code, otherwise)


def wide(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which the engine computes with such elements."""
    return torch.float32 if dtype.is_floating_point else dtype


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A tensor of PyTorch's graph, as the engine has it."""

    name: str
    stored: torch.dtype
    example: torch.Tensor  # From the trace. It has no elements.
    is_fixed: bool = False  # It depends on weights and constants alone.

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype

    @property
    def rank(self) -> int:
        return len(self.example.shape)

    @functools.cached_property
    def shape(self) -> list[Size]:
        return sizes_of(self.example.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)


class Builder:
    """Its methods give operands of the text: names, or numbers written out."""

    def __init__(self, batch: int | None = None) -> None:
        """The engine can split a batch only if its size is open. So a `batch` that the trace has
        fixed is written as a size of the inputs, and of what seems to follow them. A wrong guess
        about that does no harm, as the number is the same, and the engine then finds no proof.
        """
        self._batch = batch
        self.lines: list[str] = []
        # The node that is being lowered, its name in reports, and its results in the trace.
        self.node: Any = None
        self.node_name = ""
        self.results: list[torch.Tensor] = []
        # Symbols that no tensor brings. Each is one more input, after the tensors.
        self.symbol_inputs: list[sympy.Symbol] = []
        self._sizes: dict[Size, str] = {}

    @property
    def result(self) -> torch.Tensor:
        return self.results[0]

    @property
    def shape(self) -> list[Size]:
        return sizes_of(self.result.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.result.dtype

    def declare(
        self, kind: str, dtype: torch.dtype, shape: Sequence[Size], order: Sequence[int] = ()
    ) -> str:
        """Add an "input", a "weight" or a "state"."""
        for size in shape:
            if not isinstance(size, int):
                self._sizes.setdefault(size, f"size{len(self._sizes)}")
        shape = shape if kind != "input" else self.with_batch(shape)
        layout = "" if list(order) == sorted(order) else f" order {self.text(order)}"
        return self._define(f"{kind} : {TYPES[dtype].name}{self.text(shape)}{layout}")

    def add(self, operation: str, *operands: Any) -> str:
        return self._define(f"{operation}({', '.join(map(self.text, operands))})")

    def _define(self, expression: str) -> str:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {expression} # {self.node_name}")
        return name

    def text(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        if isinstance(operand, list | tuple):
            return f"[{','.join(map(self.text, operand))}]"
        if isinstance(operand, bool):
            return str(int(operand))
        if isinstance(operand, float):
            return _float32(operand)
        return operand if isinstance(operand, str) else self.size(operand)

    # Sizes

    def note_sizes(self, value: Value) -> None:
        """Its sizes will be taken from it, since the engine then knows that they are equal."""
        for size, name in _axes_by_size(value).items():
            self._sizes.setdefault(size, name)

    def sizes(self, shape: Sequence[Size], like: Value) -> list[str]:
        """Return the sizes, in terms of that tensor's where they can be."""
        own = _axes_by_size(like)
        return [self.size(size, own) for size in shape]

    def with_batch(self, shape: Sequence[Size]) -> list[Size]:
        has_batch = self._batch and shape and shape[0] in (self._batch, str(self._batch))
        return ["batch", *shape[1:]] if has_batch else list(shape)

    def size(self, size: Size, preferred: Mapping[Size, str] = {}) -> str:
        if isinstance(size, int | sympy.Integer | str):
            return str(size)
        if known := preferred.get(size) or self._sizes.get(size):
            return known
        if isinstance(size, sympy.Symbol):
            return self._declare_symbol(size)
        kind, parts = _SIZE_FUNCTIONS.get(type(size).__name__), size.args
        if isinstance(size, sympy.Pow) and size.exp.is_Integer and size.exp > 0:
            kind, parts = "Mul", [size.base] * int(size.exp)
        need(kind, "unknown_shape", "its shape is too involved")
        operands = [self.size(part, preferred) for part in parts]
        return functools.reduce(functools.partial(self.add, f"Integer{{{kind}}}"), operands)

    def _declare_symbol(self, symbol: sympy.Symbol) -> str:
        """The engine reasons only about sizes, so it comes as one of an empty tensor if it can."""
        self.symbol_inputs.append(symbol)
        if symbol.is_nonnegative:
            self.declare("input", torch.int64, [0, symbol])
        else:
            self._sizes[symbol] = self.declare("input", torch.int64, [])
        return self._sizes[symbol]

    # Types

    def cast(self, operand: Any, dtype: torch.dtype) -> str:
        return self.add(f"Cast{{{TYPES[dtype].name}}}", operand)

    def operand(self, x: Any, dtype: torch.dtype | None = None) -> str:
        """Return a tensor or a number, converted for arithmetic in `dtype` or the result's."""
        dtype = dtype or self.dtype
        if not isinstance(x, Value):
            return self._number(x, dtype)
        name = x.name if x.stored == x.dtype or x.dtype == dtype else self.rounded(x, x.dtype)
        if x.stored.is_floating_point and dtype in (torch.int8, torch.uint8):
            name = self.cast(name, torch.int64)  # From floats, the engine would saturate.
        if x.stored == wide(dtype):
            return name
        name = self.cast(name, wide(dtype))
        # In 16 bits a count is rounded so coarsely that a sine of it would be another.
        return (
            name
            if x.stored.is_floating_point or x.dtype.itemsize == 1
            else self.rounded(name, dtype)
        )

    def rounded(self, operand: Any, dtype: torch.dtype) -> str:
        return self.add(_ROUNDINGS[dtype], operand) if dtype in _ROUNDINGS else self.text(operand)

    def exact(self, x: Any, dtype: torch.dtype | None = None) -> str:
        """As `operand`, but with the very value that PyTorch would have."""
        dtype = dtype or self.dtype
        is_exact = isinstance(x, Value) and x.stored == dtype
        return self.operand(x, dtype) if is_exact else self.rounded(self.operand(x, dtype), dtype)

    def stored_as(self, x: Any, stored: torch.dtype) -> str:
        """Return it in the result's type, ready to join a tensor that is stored so."""
        if isinstance(x, Value) and (x.stored, x.dtype) == (stored, self.dtype):
            return x.name
        return self.cast(self.operand(x), stored)

    def _number(self, number: Any, dtype: torch.dtype) -> str:
        need(not isinstance(number, complex), "type", "we do not handle complex numbers")
        if not isinstance(number, int | float):
            return self.cast(self.size(number), wide(dtype))
        if dtype.is_floating_point:
            return _float32(number)
        if dtype == torch.bool:
            return self.cast(int(bool(number)), dtype)
        limits = torch.iinfo(dtype)
        need(limits.min <= number <= limits.max, "type", "a number does not fit its type")
        return str(int(number)) if dtype == torch.int64 else self.cast(int(number), dtype)

    # Moves

    def reshape(self, operand: Any, shape: Sequence[Size]) -> str:
        sizes = self.sizes(shape, operand) if isinstance(operand, Value) else list(shape)
        if self._batch and not {-1, 0} & set(shape) and all(isinstance(x, int) for x in shape):
            holders = [axis for axis, size in enumerate(shape) if size % self._batch == 0]
            for axis in holders[:1]:
                sizes[axis] = "-1"
        return self.add("Layout{Reshape}", operand, sizes)

    def transpose(self, operand: Any, axes: Sequence[int]) -> str:
        stays = list(axes) == sorted(axes)
        return self.text(operand) if stays else self.add("Layout{Transpose}", operand, axes)

    def move_axis(self, operand: Any, rank: int, source: int, destination: int) -> str:
        axes = [axis for axis in range(rank) if axis != source]
        return self.transpose(operand, [*axes[:destination], source, *axes[destination:]][:rank])

    def broadcast(self, operand: Any, shape: Sequence[Size]) -> str:
        sizes = self.sizes(shape, operand) if isinstance(operand, Value) else shape
        return self.add("Layout{BroadcastTo}", operand, self.with_batch(sizes))

    def moved(self, name: str, source: Value) -> Value:
        """Return the result of a node that has only moved the elements of `source`."""
        return Value(name, source.stored, self.result)


def _axes_by_size(value: Value) -> dict[Size, str]:
    sizes = enumerate(value.shape)
    return {size: f"{value.name}.{axis}" for axis, size in sizes if not isinstance(size, int)}


def _float32(number: float) -> str:
    rounded = ctypes.c_float(number).value
    is_denormal = 0 < abs(rounded) < torch.finfo(torch.float32).tiny
    need(not is_denormal, "attribute", "it has a constant so small that we would take it for 0")
    return repr(rounded)
