"""Convolutions, pooling and resizing.

Each goes between two transposes, since the engine has its channels last. The rules remove those
again. A sequence runs as an image of one row.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from zentf._torch.builder import Builder, Value, need
from zentf._torch.lower_products import packable, precision
from zentf._torch.lowering import lowers
from zentf._torch.sizes import Size

_MOST_EXTENT = 1 << 20  # schema::Window::kMaxExtent


def _per_axis(numbers: Sequence[Size], axes: int, for_row: int) -> list[int]:
    """One number may serve all the axes. `for_row` is that of the axis that a sequence gains."""
    is_plain = all(isinstance(each, int) and each < _MOST_EXTENT for each in numbers)
    need(is_plain, "unknown_shape", "its window is not a constant")
    return [for_row] * (axes == 1) + list(numbers) * (axes // len(numbers))


def _enter(g: Builder, operand: str, rank: int) -> str:
    image = g.move_axis(operand, rank, 1, rank - 1)
    return g.add("Layout{ExpandDims}", image, 1) if rank == 3 else image


def _leave(g: Builder, image: str, rank: int) -> str:
    return g.move_axis(g.add("Squeeze{axes=[1]}", image) if rank == 3 else image, rank, rank - 1, 1)


def _windows(strides: list[int], dilations: list[int], pads: list[int]) -> str:
    """`pads` has two numbers for each axis. Those of a volume's first axis go to `across`."""
    window = f"window={{strides={strides[-2:]} dilations={dilations[-2:]} pads={pads[-4:]}}}"
    if len(strides) == 2:
        return window
    across = f"strides={[strides[0], 1]} dilations={[dilations[0], 1]} pads={[*pads[:2], 0, 0]}"
    return f"across={{{across}}} {window}"


@lowers("convolution")
def _convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    output_padding: list[Size],
    groups: Size,
) -> str:
    need(g.dtype.is_floating_point, "type", "it convolves integers")
    are_alike = all(each.dtype == g.dtype for each in (x, weight, bias or x))
    need(are_alike and x.rank == weight.rank, "malformed", "its operands differ in type or rank")
    axes = x.rank - 2
    strides, dilations = _per_axis(stride, axes, 1), _per_axis(dilation, axes, 1)
    pads = [amount for amount in _per_axis(padding, axes, 0) for _ in range(2)]
    fields = _windows(strides, dilations, pads)
    image, suffix = _enter(g, g.operand(x), x.rank), "3D" * (axes == 3)

    # The engine's filters are [height, width, (depth,) the second axis here, the first].
    taps = g.operand(weight) if transposed else packable(g, weight)
    taps = g.add("Layout{ExpandDims}", taps, 2) if axes == 1 else taps
    taps = g.transpose(taps, [3, 4, 2, 1, 0] if axes == 3 else [2, 3, 1, 0])
    if transposed:
        fits = all(map(int.__lt__, _per_axis(output_padding, axes, 0), strides))
        need(fits, "attribute", "its output_padding is not less than its stride")
        need(groups == 1 or axes < 3, "attribute", "it has groups")
        batch, channels, *sides = g.shape
        shape = g.cast(g.with_batch([batch, *[1] * (axes == 1), *sides, channels]), torch.int32)
        result = g.add(f"ConvTranspose{suffix}{{{fields}}}", shape, taps, image)
    elif axes < 3 and weight.shape[1] == 1 and groups != 1:
        taps = g.reshape(taps, [*_per_axis(weight.shape[2:], axes, 1), groups, -1])
        result = g.add(f"Conv{{Depthwise {fields} {precision(g)}}}", image, taps)
    else:
        result = g.add(f"Conv{suffix}{{{fields} {precision(g)}}}", image, taps)
    return _leave(g, g.add("Add", result, g.operand(bias)) if bias else result, x.rank)


def _pool(
    g: Builder,
    x: Value,
    average: bool,
    size: list[int],
    stride: Sequence[Size],
    padding: Sequence[Size],
    ceil_mode: bool = False,
    counts_pads: bool = False,
) -> str:
    need(g.dtype.is_floating_point, "type", "it pools integers")
    strides, pads = _per_axis(stride or size, 2, 1), _per_axis(padding, 2, 0)
    # Rounding the number of windows up is the same as more padding at the end, which never counts.
    # The last window must still start before the padding.
    more = [ceil_mode * min(s - 1, k - 1 - p) for k, s, p in zip(size, strides, pads, strict=True)]
    image = _enter(g, g.operand(x) if x.rank == 4 else g.reshape(g.operand(x), [1, *x.shape]), 4)
    if counts_pads:
        image = g.add("Layout{Pad}", image, [[each] * 2 for each in (0, *pads, 0)])
        pads = [0, 0]
    skipped = [pads[0], pads[0] + more[0], pads[1], pads[1] + more[1]]
    fields = f"average={average:d} size={size} skips_pads={any(skipped):d}"
    result = _leave(g, g.add(f"Pool{{{fields} {_windows(strides, [1, 1], skipped)}}}", image), 4)
    return result if x.rank == 4 else g.add("Squeeze{axes=[0]}", result)


@lowers("max_pool2d_with_indices")
def _max_pool(
    g: Builder,
    x: Value,
    kernel_size: list[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    dilation: Sequence[Size] = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    need(set(dilation) == {1}, "attribute", "it is dilated")
    return [_pool(g, x, False, _per_axis(kernel_size, 2, 1), stride, padding, ceil_mode)]


@lowers("avg_pool2d")
def _avg_pool(
    g: Builder,
    x: Value,
    kernel_size: list[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    need(divisor_override is None, "attribute", "it has a divisor of its own")
    size, counts_pads = _per_axis(kernel_size, 2, 1), count_include_pad and any(padding)
    return _pool(g, x, True, size, stride, padding, ceil_mode, counts_pads)


def _adaptive_pool(average: bool, g: Builder, x: Value, output_size: list[Size]) -> Any:
    sides, counts = _per_axis(x.shape[-2:], 2, 1), _per_axis(output_size, 2, 1)
    pairs = list(zip(sides, counts, strict=True))
    need(all(n and side % n == 0 for side, n in pairs), "attribute", "its windows differ in size")
    result = _pool(g, x, average, [side // n for side, n in pairs], (), (0,))
    return result if average else [result]


lowers("_adaptive_avg_pool2d")(functools.partial(_adaptive_pool, True))
lowers("adaptive_max_pool2d")(functools.partial(_adaptive_pool, False))


def _volume_pool(
    average: bool,
    g: Builder,
    x: Value,
    kernel_size: list[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    *options: Any,
) -> Any:
    need(g.dtype.is_floating_point, "type", "it pools integers")
    is_plain = x.rank == 5 and not any(padding) and not options
    need(is_plain, "attribute", "it has padding or another option that we lack for volumes")
    size = _per_axis(kernel_size, 3, 1)
    windows = _windows(_per_axis(stride or size, 3, 1), [1] * 3, [0] * 6)
    volume = _enter(g, g.operand(x), 5)
    result = _leave(g, g.add(f"Pool3D{{average={average:d} size={size} {windows}}}", volume), 5)
    return result if average else [result]


lowers("avg_pool3d")(functools.partial(_volume_pool, True))
lowers("max_pool3d_with_indices")(functools.partial(_volume_pool, False))


@lowers("zentf::resize")
def _resize(g: Builder, x: Value, size: list[Size], mode: str, align_corners: bool) -> str:
    need(g.dtype.is_floating_point, "type", "it resizes integers")
    need(mode != "bicubic", "attribute", "it is bicubic")
    centres = mode != "nearest" and not align_corners
    fields = f"nearest={mode != 'bilinear':d} align_corners={align_corners:d}"
    operands = _enter(g, g.operand(x), 4), g.cast(size, torch.int32)
    return _leave(g, g.add(f"Resize{{{fields} half_pixel_centers={centres:d}}}", *operands), 4)
