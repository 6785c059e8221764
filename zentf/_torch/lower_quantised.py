"""The products of torchao's quantised models that are ops of their own.

Its other formats arrive as arithmetic on the codes, which the engine's rules recognise.
"""

import functools
import itertools

import torch
from torch.utils._python_dispatch import _disable_current_modes

from zentf._torch.builder import Builder, Refusal, Value, need
from zentf._torch.lower_products import precision
from zentf._torch.lowering import lowers
from zentf._torch.sizes import Size

_BLOCKS = (64, 32, 16)  # The numbers of columns that PyTorch may pack together, by instruction set.


@lowers("_int_mm")
def _int_mm(g: Builder, a: Value, b: Value) -> Value:
    """The rules find the bytes behind the casts, and multiply them as integers."""
    for user in g.node.users:  # Floats may not hold every sum.
        is_cast = user.target is torch.ops.aten._to_copy.default
        need(
            is_cast and user.meta["val"].is_floating_point(), "type", "its result stays an integer"
        )
    product = g.add("MatMul", g.operand(a, torch.float32), g.operand(b, torch.float32))
    return Value(product, torch.float32, g.result)


@functools.cache
def _int4_layout(columns: int) -> tuple[int, bool]:
    """Find how this CPU's PyTorch packs so many columns.

    A block of columns is [depth, block / 2] bytes. Return the block, and whether the high nibbles
    are its second half, rather than its odd columns.
    """
    with _disable_current_modes():
        seeded = torch.Generator().manual_seed(0)
        codes = torch.randint(16, (columns, 16), generator=seeded, dtype=torch.int32, device="cpu")
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1).flatten()
        for block, in_halves in itertools.product(_BLOCKS, (True, False)):
            if columns % block == 0:
                rows = codes.view(-1, block, 16).transpose(1, 2)
                low, high = rows.chunk(2, -1) if in_halves else (rows[..., ::2], rows[..., 1::2])
                if (low + 16 * high).flatten().to(torch.uint8).equal(packed):
                    return block, in_halves
    raise Refusal("attribute", "its columns do not fill the blocks in which PyTorch packs them")


@lowers("_weight_int4pack_mm_for_cpu")
def _int4_mm(g: Builder, x: Value, packed: Value, group: Size, scales_and_offsets: Value) -> str:
    """A weight is (code - 8) * scale + offset. The offsets multiply the sum of each group of x."""
    is_known = all(isinstance(size, int) for size in (*packed.shape, group))
    need(is_known, "unknown_shape", "its weight's shape is not a constant")
    columns, depth = packed.shape[0], 2 * packed.shape[1]
    block, in_halves = _int4_layout(columns)
    pairs = g.reshape(packed, [columns // block, depth, block // 2])
    low = g.add("Integer{BitwiseAnd}", pairs, g.cast(15, torch.uint8))
    high = g.add("Integer{RightShift}", pairs, g.cast(4, torch.uint8))
    codes = g.transpose(g.add(f"Pack{{axis={2 if in_halves else 3}}}", low, high), [1, 0, 2, 3])
    codes = g.cast(g.reshape(codes, [depth // group, group, columns]), torch.float32)
    both = g.operand(scales_and_offsets)
    scales, offsets = (g.add("Layout{Slice}", both, [0, 0, i], [-1, -1, 1]) for i in (0, 1))
    weight = g.add("Mul", g.add("Sub", codes, 8.0), g.reshape(scales, [-1, 1, columns]))
    product = g.add(f"MatMul{{{precision(g)}}}", g.operand(x), g.reshape(weight, [depth, columns]))
    groups = g.reshape(g.operand(x), g.sizes([x.shape[0], depth // group, group], x))
    sums = g.add("Reduce{Sum first_axis=-1}", groups)
    return g.add("Add", product, g.add("MatMul", sums, g.reshape(offsets, [-1, columns])))
