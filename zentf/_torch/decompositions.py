"""The ops that we take as several others. PyTorch knows how to write most of them so."""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn import functional

from zentf._torch.lowering import DECOMPOSITIONS, full_name, lowers

_BY_PYTORCH = """
    addcdiv addcmul channel_shuffle lerp.Scalar lerp.Tensor mv nan_to_num pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    tril triu _weight_norm_interface
"""

_known = {str(op): function for op, function in decomposition_table.items()}
DECOMPOSITIONS.update(
    {op: _known[op] for op in map(full_name, _BY_PYTORCH.split()) if op in _known}
)


def _decomposes(*ops: str) -> Any:
    return lowers(*ops, table=DECOMPOSITIONS)


@_decomposes("glu")
def _glu(x: torch.Tensor, dim: int = -1) -> Any:
    values, gates = x.tensor_split(2, dim)
    return values * gates.sigmoid() if x.is_floating_point() else NotImplemented


@_decomposes("var_mean.correction")
def _var_mean(
    x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    mean = x.mean(dim, keepdim=True)
    variance = (x - mean).square().mean(dim, keepdim)
    if correction != 0:
        count = x.new_full((), x.numel() // max(mean.numel(), 1), dtype=torch.float32)
        spare = count - (1 if correction is None else correction)
        variance = variance * (count / spare.clamp(min=0))
    return variance.to(x.dtype), mean.view(variance.shape)


@_decomposes("var.correction")
def _var(*args: Any, **kwargs: Any) -> Any:
    return _var_mean(*args, **kwargs)[0]


@_decomposes("std.correction")
def _std(*args: Any, **kwargs: Any) -> Any:
    return _var(*args, **kwargs).sqrt()


@_decomposes("linalg_vector_norm")
def _vector_norm(
    x: torch.Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if ord not in (1, 2):
        return NotImplemented
    x = x.to(dtype or x.dtype)
    return x.abs().sum(dim, keepdim) if ord == 1 else x.square().sum(dim, keepdim).sqrt()


@_decomposes("_transformer_encoder_layer_fwd")
def _encoder_layer(x: torch.Tensor, width: int, heads: int, *arguments: Any) -> Any:
    qkv, projection = arguments[0:2], arguments[2:4]
    uses_gelu, norm_first, eps = arguments[4:7]
    first_norm, second_norm, widening, narrowing = (arguments[i : i + 2] for i in (7, 9, 11, 13))
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attend(x: torch.Tensor) -> torch.Tensor:
        parts = zip(qkv[0].chunk(3), qkv[1].chunk(3), strict=True)
        q, k, v = (
            functional.linear(x, *part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts
        )
        scores = (q * (width // heads) ** -0.5) @ k.transpose(-1, -2)
        if mask is not None:  # Type 1 has a row for each example, and the others broadcast.
            hidden = (mask[:, None, None] if mask_type == 1 else mask).to(torch.bool)
            scores = scores.masked_fill(hidden, -torch.inf)
        mixed = (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)
        return functional.linear(mixed, *projection)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for layer, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + layer(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + layer(x), [width], *norm, eps)
    return x
