"""Views, and the other ops that move elements to places that follow from the shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy
from torch.utils._sympy.functions import Min

from zentf._torch.builder import Builder, Value, need, wide
from zentf._torch.lowering import lowers
from zentf._torch.sizes import Size, at_least_zero, size_of, sizes_of


@lowers("alias", "detach", "clone", "lift_fresh_copy")
def _same(_g: Builder, x: Value) -> Value:
    return x


@lowers("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def _view(g: Builder, x: Value, *_arguments: Any) -> Value:
    return g.moved(g.reshape(x, g.shape), x)


@lowers("as_strided")
def _as_strided(g: Builder, x: Value, *_arguments: Any) -> Value:
    """A global average ends in one, which changes only the strides of its axes of size 1."""

    def places(tensor: Any) -> list[Any]:
        axes = zip(sizes_of(tensor.shape), sizes_of(tensor.stride()), strict=True)
        return [size_of(tensor.storage_offset()), *(axis for axis in axes if axis[0] != 1)]

    need(places(x.example) == places(g.result), "attribute", "it rearranges memory")
    return _view(g, x)


@lowers("permute")
def _permute(g: Builder, x: Value, dims: list[int]) -> Value:
    return g.moved(g.transpose(x, [x.axis(dim) for dim in dims]), x)


@lowers("transpose.int", "t")
def _transpose(g: Builder, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return _permute(g, x, [swap.get(axis, axis) for axis in range(x.rank)])


@lowers("expand")
def _expand(g: Builder, x: Value, _size: list[Size], implicit: bool = False) -> str | Value:
    if x.shape == g.shape:
        return x
    # Widened first, since the rules look for repeats just before a layer.
    return g.broadcast(g.operand(x), g.sizes(g.shape, x))


@lowers("repeat")
def _repeat(g: Builder, x: Value, repeats: list[Size]) -> Value:
    in_rank = g.reshape(x, [1] * (len(repeats) - x.rank) + x.shape)
    return g.moved(g.add("Layout{Tile}", in_rank, repeats), x)


@lowers("flip")
def _flip(g: Builder, x: Value, dims: list[int]) -> Value:
    return g.moved(g.add("Layout{Reverse}", x, dims), x) if x.rank else x


def _from_start(index: Size, size: Size) -> Size:
    """Return a slice's bound as a place from 0 to `size`, as Python takes it."""
    if isinstance(index, int) and isinstance(size, int):
        return min(max(index + size * (index < 0), 0), size)
    # A place out of range is rejected, and PyTorch then makes the call.
    if isinstance(index, int):
        return index + size if index < 0 else index
    if index.is_nonnegative or index.is_negative:
        return index + size if index.is_negative else index
    return index + size * Min(at_least_zero(-index), 1)


def _slice_begin(start: Size | None, size: Size, step: Size) -> Size:
    """With a step, the engine would not reject a negative place, but count it from the end."""
    begin = 0 if start is None else _from_start(start, size)
    return begin if step == 1 else at_least_zero(begin)


def _at(x: Value, axis: int, own: Any, others: Any) -> list[Any]:
    return [own if each == axis else others for each in range(x.rank)]


def _cut(g: Builder, x: Value, axis: int, begin: Size, length: Size, step: Size = 1) -> str:
    if (begin, length, step) == (0, x.shape[axis], 1):
        return x.name
    # The rules know a StridedSlice best, but only a Slice has a size that follows from symbols.
    if step == 1 and not all(isinstance(each, int) for each in (begin, length, x.shape[axis])):
        bounds = (g.sizes(_at(x, axis, *each), x) for each in ((begin, 0), (length, -1)))
        return g.add("Layout{Slice}", x, *bounds)
    whole = (1 << x.rank) - 1 - (1 << axis)
    bounds = (_at(x, axis, *each) for each in ((begin, 0), (begin + length * step, 0), (step, 1)))
    return g.add(f"StridedSlice{{begin_mask={whole} end_mask={whole}}}", x, *bounds)


@lowers("slice.Tensor")
def _slice(
    g: Builder, x: Value, dim: int = 0, start: Size = None, _end: Size = None, step: Size = 1
) -> Value:
    axis = x.axis(dim)
    begin = 0 if g.shape[axis] == 0 else _slice_begin(start, x.shape[axis], step)
    return g.moved(_cut(g, x, axis, begin, g.shape[axis], step), x)


@lowers("select.int")
def _select(g: Builder, x: Value, dim: int, index: Size) -> Value:
    axis = x.axis(dim)
    before = (1 << axis) - 1
    masks = f"begin_mask={before} end_mask={before} shrink_axis_mask={1 << axis}"
    place = [0] * axis + [index]
    return g.moved(g.add(f"StridedSlice{{{masks}}}", x, place, place, [1] * len(place)), x)


@lowers("unbind.int")
def _unbind(g: Builder, x: Value, dim: int = 0) -> list[Value]:
    return [_select(g, x, dim, index) for index in range(len(g.results))]


@lowers("split.Tensor", "split_with_sizes")
def _split(g: Builder, x: Value, _sizes: Any, dim: int = 0) -> list[Value]:
    axis = x.axis(dim)
    lengths = [size_of(part.shape[axis]) for part in g.results]
    places = zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return [g.moved(_cut(g, x, axis, begin, length), x) for begin, length in places]


def _joined(g: Builder, parts: list[Value], operation: str, *axis: int) -> Value:
    """Parts of 16 bits are joined as they are, if any is a cache that the caller has brought."""
    is_narrow = any(part.stored == g.dtype and not part.is_fixed for part in parts)
    stored = g.dtype if is_narrow else wide(g.dtype)
    name = g.add(operation, *(g.stored_as(part, stored) for part in parts), *axis)
    return Value(name, stored, g.result)


@lowers("cat")
def _cat(g: Builder, parts: list[Value], dim: int = 0) -> Value:
    # An empty vector may join tensors of any rank.
    parts = [part for part in parts if part.shape != [0]] or parts[:1]
    return _joined(g, parts, "Layout{Concat}", parts[0].axis(dim))


@lowers("roll")
def _roll(g: Builder, x: Value, shifts: list[Size], dims: Sequence[int] = ()) -> Value:
    need(dims and x.rank, "attribute", "it rolls the flattened tensor")
    for shift, dim in zip(shifts, dims, strict=True):
        axis, size = x.axis(dim), x.shape[dim]
        if size != 0 and (moved := shift % size) != 0:
            parts = _cut(g, x, axis, size - moved, moved), _cut(g, x, axis, 0, size - moved)
            x = g.moved(g.add("Layout{Concat}", *parts, axis), x)
    return x


@lowers("stack")
def _stack(g: Builder, parts: list[Value], dim: int = 0) -> Value:
    return _joined(g, parts, f"Pack{{axis={dim}}}")


@lowers("constant_pad_nd")
def _pad(g: Builder, x: Value, pad: list[Size], value: Any = 0) -> str:
    amounts = [[0, 0]] * (x.rank - len(pad) // 2)
    amounts += [pad[i : i + 2] for i in reversed(range(0, len(pad), 2))]
    if all(amount == 0 for amount in pad):
        return g.operand(x)
    result, shape = g.operand(x), g.shape
    if any(not sympy.sympify(amount).is_nonnegative for amount in pad):  # Negative ones crop.
        crops = [[at_least_zero(-amount) for amount in pair] for pair in amounts]
        amounts = [[at_least_zero(amount) for amount in pair] for pair in amounts]
        kept = [size - sum(pair) for size, pair in zip(x.shape, crops, strict=True)]
        need(all(size >= 0 for size in kept if isinstance(size, int)), "attribute", "it crops all")
        result = g.add("Layout{Slice}", result, [first for first, _ in crops], kept)
    if value == 0:
        return g.add("Layout{Pad}", result, amounts)
    starts = [first for first, _ in amounts]
    return g.add("Update", g.broadcast(g.operand(value), shape), result, starts)


@lowers("slice_scatter")
def _slice_scatter(
    g: Builder,
    x: Value,
    source: Value,
    dim: int = 0,
    start: Size = None,
    _end: Size = None,
    step: Size = 1,
) -> Value:
    axis = x.axis(dim)
    begin = _slice_begin(start, x.shape[axis], step)
    update = g.stored_as(source, x.stored)
    if step == 1:
        return g.moved(g.add("Update", x, update, _at(x, axis, begin, 0)), x)
    places = g.add("Integer{Range}", begin, begin + step * source.shape[axis], step)
    return g.moved(g.add(f"Scatter{{axis={axis}}}", x, g.reshape(places, [-1, 1]), update), x)


@lowers("select_scatter")
def _select_scatter(g: Builder, x: Value, source: Value, dim: int, index: Size) -> Value:
    axis = x.axis(dim)
    update = g.add("Layout{ExpandDims}", g.stored_as(source, x.stored), axis)
    return g.moved(
        g.add("Update", x, update, _at(x, axis, _from_start(index, x.shape[axis]), 0)), x
    )
