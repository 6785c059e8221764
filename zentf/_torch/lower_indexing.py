"""Reads and writes at places that a tensor names.

The engine rejects every index that is out of range. PyTorch then runs the nodes, and raises.
"""

import dataclasses
import functools
from typing import Any

import torch
from torch import fx

from zentf._torch.builder import Builder, Refusal, Value, need
from zentf._torch.lowering import lowers
from zentf._torch.sizes import Size

aten = torch.ops.aten

_POOLINGS = {0: "Sum", 1: "Mean"}  # By the modes of an EmbeddingBag.


def _need_ids(*indices: Value, types: tuple[torch.dtype, ...] = (torch.int32, torch.int64)) -> None:
    need(all(each.dtype in types for each in indices), "type", "its indices are no integers")


@lowers("embedding")
def _embedding(g: Builder, table: Value, ids: Value, *_gradient_options: Any) -> Value:
    _need_ids(ids)
    return g.moved(g.add("Layout{Gather}", table, ids, 0), table)


@lowers("index_select")
def _index_select(g: Builder, x: Value, dim: int, index: Value) -> Value:
    _need_ids(index)
    need(x.rank > 0, "attribute", "it indexes a scalar")
    need(0 not in x.shape, "attribute", "it indexes an empty tensor")
    ids = index if index.rank else g.reshape(index, [1])
    return g.moved(g.add("Layout{Gather}", x, ids, x.axis(dim)), x)


@lowers("gather")
def _gather(g: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    _need_ids(index)
    need(x.rank == index.rank > 0, "attribute", "it indexes a scalar")
    axis, last = x.axis(dim), x.rank - 1
    covered = [-1 if each == axis else size for each, size in enumerate(index.shape)]
    is_whole = all(size in (-1, own) for size, own in zip(covered, x.shape, strict=True))
    source = x if is_whole else g.add("Layout{Slice}", x, [0] * x.rank, covered)
    operands = (g.move_axis(each, x.rank, axis, last) for each in (source, index))
    taken = g.add(
        f"BatchGather{{batch_dims={last}}}" if last else "Layout{Gather}", *operands, last
    )
    return g.moved(g.move_axis(taken, x.rank, last, axis), x)


def _wrapped(g: Builder, index: Value, size: Size) -> str:
    ids = g.operand(index, torch.int64)
    is_negative = g.add("Integer{Less}", ids, 0)
    return g.add("Integer{Select}", is_negative, g.add("Integer{Add}", ids, size), ids)


def _subscripts(x: Value, indices: list[Value | None]) -> dict[int, Value]:
    by_axis = {axis: index for axis, index in enumerate(indices) if index is not None}
    _need_ids(*by_axis.values())
    need(by_axis, "attribute", "it has no index")
    return by_axis


def _are_adjacent(axes: list[int]) -> bool:
    return axes[-1] - axes[0] == len(axes) - 1


def _tuples(g: Builder, x: Value, by_axis: dict[int, Value]) -> tuple[str, list[Size]]:
    """Return the indices side by side along a new last axis, and the shape before that."""
    shapes = [each.shape for each in by_axis.values()]
    shape = [
        next((each[-back] for each in shapes if len(each) >= back and each[-back] != 1), 1)
        for back in range(max(map(len, shapes)), 0, -1)
    ]
    columns = [g.broadcast(_wrapped(g, ids, x.shape[axis]), shape) for axis, ids in by_axis.items()]
    return g.add("Pack{axis=-1}", *columns), shape


def _is_arange(node: fx.Node) -> bool:
    """Whether its elements are 0, 1, 2 and so on."""
    if node.target in (aten.unsqueeze.default, aten.view.default, aten.alias.default):
        return _is_arange(node.all_input_nodes[0])
    if node.target is aten.add.Tensor and node.args[1] == 0:
        return _is_arange(node.all_input_nodes[0])
    return node.target is aten.arange.default


def _takes_all_in_order(g: Builder, x: Value, by_axis: dict[int, Value]) -> bool:
    """Transformers reads its masks so. As a view, that lets the engine split the batch."""
    places = []
    for axis, index in by_axis.items():
        spans = [(at - index.rank, size) for at, size in enumerate(index.shape) if size != 1]
        if [size for _, size in spans] != [x.shape[axis]] * (x.shape[axis] != 1):
            return False
        places += [at for at, _ in spans]
    is_whole = len(by_axis) == x.rank and places == sorted(set(places))
    return is_whole and all(map(_is_arange, g.node.args[1]))


@lowers("index.Tensor", "_unsafe_index.Tensor")
def _index(g: Builder, x: Value, indices: list[Value | None]) -> Value:
    by_axis = _subscripts(x, indices)
    axes = list(by_axis)
    if _takes_all_in_order(g, x, by_axis):
        return g.moved(g.reshape(x, g.shape), x)
    if len(axes) == 1:
        ids = _wrapped(g, by_axis[axes[0]], x.shape[axes[0]])
        return g.moved(g.add("Layout{Gather}", x, ids, axes[0]), x)
    tuples, shape = _tuples(g, x, by_axis)
    others = [axis for axis in range(x.rank) if axis not in by_axis]
    taken = g.add("GatherNd", g.transpose(x, axes + others), tuples)
    # As in NumPy, the indices' axes take the place of those that they index, if that is one place.
    before, order = axes[0] if _are_adjacent(axes) else 0, list(range(g.result.dim()))
    own, rest = order[: len(shape)], order[len(shape) :]
    return g.moved(g.transpose(taken, rest[:before] + own + rest[before:]), x)


@lowers("index_put")
def _index_put(
    g: Builder, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> Value:
    need(values.dtype == x.dtype, "type", "its values have another type")
    if len(indices) == 1 and indices[0] and indices[0].dtype == torch.bool and not values.rank:
        need(not accumulate, "attribute", "it adds under a mask")
        need(indices[0].shape == x.shape[: indices[0].rank], "attribute", "its mask does not fit")
        mask = g.reshape(indices[0], indices[0].shape + [1] * (x.rank - indices[0].rank))
        return g.moved(g.add("Integer{Select}", mask, g.stored_as(values, x.stored), x), x)
    by_axis = _subscripts(x, indices)
    axes = list(by_axis)
    need(_are_adjacent(axes), "attribute", "the axes that it indexes are not adjacent")
    can_add = x.dtype in (torch.float32, torch.int32, torch.int64)
    need(can_add or not accumulate, "type", f"we do not add up {x.dtype}")
    tuples, shape = _tuples(g, x, by_axis)
    if not shape:
        tuples, shape = g.reshape(tuples, [1, len(axes)]), [1]
        need(values.rank <= x.rank - 1 - axes[-1], "attribute", "its indices are scalars")
    whole = x.shape[: axes[0]] + shape + x.shape[axes[-1] + 1 :]
    need(values.rank <= len(whole), "attribute", "its values have axes to spare")
    updates = g.broadcast(g.stored_as(values, x.stored), whole)
    return g.moved(g.add(f"Scatter{{adds={accumulate:d} axis={axes[0]}}}", x, tuples, updates), x)


@lowers("index_copy")
def _index_copy(g: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    _need_ids(index, types=(torch.int64,))
    need(x.rank == source.rank > 0 and x.dtype == source.dtype, "attribute", "its source differs")
    places = g.reshape(index, [*(index.shape or [1]), 1])
    return g.moved(
        g.add(f"Scatter{{axis={x.axis(dim)}}}", x, places, g.stored_as(source, x.stored)), x
    )


def _bags(
    g: Builder,
    fields: str,
    table: str,
    ids: Value,
    offsets: Value,
    weights: Value | None,
    include_last_offset: bool,
) -> str:
    _need_ids(ids, offsets)
    need(ids.rank == offsets.rank == 1, "attribute", "its indices are no vector")
    splits = offsets.name
    if not include_last_offset:
        splits = g.add("Layout{Concat}", offsets, g.cast(ids.shape, offsets.dtype), 0)
    more = [g.operand(weights)] if weights else []
    part = f"Splits {fields} sparse={{weighted={len(more)}}}"
    return g.add(f"Embedding{{parts=[{{{part}}}]}}", table, ids, splits, *more)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    g: Builder,
    table: Value,
    ids: Value,
    offsets: Value,
    _scale_grad_by_freq: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[str]:
    need(mode in _POOLINGS and padding_idx < 0, "attribute", "it takes maxima or has padding_idx")
    rows = table.name
    if table.stored != torch.float32:  # Only the rows that are read get widened.
        rows = g.cast(g.add("Layout{Gather}", table, ids, 0), torch.float32)
        ids = dataclasses.replace(ids, name=g.add("Integer{Range}", 0, ids.shape[0], 1))
    return [_bags(g, _POOLINGS[mode], rows, ids, offsets, weights, include_last_offset)]


def _rowwise_bags(
    coding: str,
    g: Builder,
    table: Value,
    ids: Value,
    offsets: Value | None = None,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    pruned_weights: bool = False,
    per_sample_weights: Value | None = None,
    compressed_indices_mapping: Value | None = None,
    include_last_offset: bool = False,
) -> str:
    if offsets is None or mode != 0 or pruned_weights:
        raise Refusal("attribute", "it has no offsets, is no sum, or its table is pruned")
    return _bags(g, coding, table.name, ids, offsets, per_sample_weights, include_last_offset)


for _bits, _coding in (("byte", "RowwiseBytes"), ("4bit", "RowwiseNibbles")):
    _op = f"quantized::embedding_bag_{_bits}_rowwise_offsets"
    lowers(_op)(functools.partial(_rowwise_bags, _coding))
