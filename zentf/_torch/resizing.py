"""Keeps `interpolate` whole. PyTorch would hand it to us as gathers and arithmetic on indices."""

import inspect
from typing import Any

import torch
from torch import fx
from torch.nn import functional


@torch.library.custom_op("zentf::resize", mutates_args=())
def _resize(x: torch.Tensor, size: list[int], mode: str, align_corners: bool) -> torch.Tensor:
    return functional.interpolate(x, size, mode=mode, align_corners=align_corners or None)


@_resize.register_fake
def _(x: torch.Tensor, size: list[int], mode: str, align_corners: bool) -> torch.Tensor:
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty([*x.shape[:2], *size], dtype=x.dtype, device=x.device, memory_format=layout)


def _interpolate(x: torch.Tensor, size: Any, factor: Any, mode: str, corners: Any) -> torch.Tensor:
    if size is None:
        size = [side * int(each) for side, each in zip(x.shape[2:], _pair(factor), strict=True)]
    return _resize(x, _pair(size), mode, bool(corners))


def _pair(numbers: Any) -> list[Any]:
    return list(numbers) if isinstance(numbers, list | tuple) else [numbers] * 2


def keep_resizing_whole(module: fx.GraphModule) -> None:
    """Replace each call, in Dynamo's graph, that depends only on the two sizes of an image."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        call = inspect.signature(functional.interpolate).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        x, size, factor, mode, corners, _, antialias = call.args
        example = x.meta["example_value"]
        is_whole = all(isinstance(each, int | float) and each % 1 == 0 for each in _pair(factor))
        has_sizes = not any(
            isinstance(each, fx.Node) and not isinstance(each.meta["example_value"], torch.SymInt)
            for each in _pair(size)
        )
        if (
            type(example) is torch._subclasses.FakeTensor
            and (example.dim(), example.device.type) == (4, "cpu")
            and not node.meta["example_value"].requires_grad
            and mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
            and not antialias
            and (is_whole if size is None else has_sizes)
        ):
            node.target, node.args, node.kwargs = _interpolate, (x, size, factor, mode, corners), {}
    module.recompile()
