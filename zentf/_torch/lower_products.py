"""Matrix products and attention. The engine's rules fuse attention again."""

import math
from typing import Any

import torch

from zentf._torch.builder import Builder, Value, need
from zentf._torch.lower_elementwise import scaled
from zentf._torch.lowering import lowers


def precision(g: Builder) -> str:
    """Return the field that lets a layer of a bfloat16 model multiply in that type."""
    return f"precision={{bfloat16={g.dtype == torch.bfloat16:d}}}"


def packable(g: Builder, x: Value) -> str:
    """Products and convolutions pack a weight from whatever floats it is stored in."""
    return x.name if x.is_fixed else g.operand(x)


@lowers("mm", "bmm")
def _matmul(g: Builder, a: Value, b: Value) -> str:
    need(g.dtype.is_floating_point, "type", "it multiplies integers")
    need(a.dtype == b.dtype == g.dtype, "malformed", "its operands differ in type")
    return g.add(f"MatMul{{{precision(g)}}}", g.operand(a), packable(g, b))


@lowers("addmm", "baddbmm")
def _addmm(g: Builder, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> str:
    need(bias.dtype == g.dtype, "malformed", "its operands differ in type")
    need(alpha != 0, "attribute", "its alpha is 0")
    product = scaled(g, _matmul(g, a, b), alpha)
    return product if beta == 0 else g.add("Add", product, scaled(g, g.operand(bias), beta))


def _for_each_query_head(g: Builder, x: Value, query: Value) -> str:
    batch, heads, *rest = x.shape
    if heads == query.shape[1]:
        return g.operand(x)
    are_known = isinstance(heads, int) and isinstance(query.shape[1], int)
    need(are_known, "unknown_shape", "its number of heads is not a constant")
    repeats = query.shape[1] // heads
    once = g.add("Layout{ExpandDims}", g.operand(x), 2)
    repeated = g.broadcast(once, g.sizes([batch, heads, repeats, *rest], x))
    return g.reshape(repeated, g.with_batch(g.sizes([batch, heads * repeats, *rest], x)))


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Any = None,
) -> list[str]:
    need(dropout_p == 0, "training", "it has dropout")
    keys, values = (_for_each_query_head(g, each, query) for each in (key, value))
    width = query.shape[-1]
    if scale is None and isinstance(width, int):
        scale = 1 / math.sqrt(width or 1)
    factor = g.add("Rsqrt", g.operand(width)) if scale is None else g.operand(scale)
    scores = g.add("Mul", g.add("MatMul{transpose_b}", g.operand(query), keys), factor)
    if attn_mask is not None:
        scores = g.add("Add", scores, g.operand(attn_mask))
    if is_causal:
        rows, columns = (g.add("Integer{Range}", 0, x.shape[-2], 1) for x in (query, key))
        is_past = g.add("Integer{LessEqual}", columns, g.add("Layout{ExpandDims}", rows, 1))
        scores = g.add("Select", is_past, scores, -math.inf)
    return [g.add("MatMul", g.add("Softmax{safe}", scores), values)]
