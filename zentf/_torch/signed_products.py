"""Restores a product of signed bytes that was written for an instruction that takes unsigned ones.

On a CPU with VNNI, torchao writes `a @ b` as `uint8(a + 128) @ b - 128 * b.sum(0)`. The two are
equal, and our kernels make that shift themselves, with sums that they keep beside the packed `b`.
"""

from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_SHIFT = 128


def restore_signed_products(module: fx.GraphModule) -> None:
    graph = module.graph
    for difference in graph.find_nodes(op="call_function", target=aten.sub.Tensor):
        if operands := _signed_operands(difference):
            replaced = difference.all_input_nodes
            difference.target, difference.args = aten._int_mm.default, operands
            for node in replaced:
                _erase_if_unused(node)
    module.recompile()


def _signed_operands(difference: fx.Node) -> tuple[fx.Node, fx.Node] | None:
    """Return `a` and `b`, if the node is the difference above."""
    product, correction = difference.args
    sums = _operand(correction, aten.mul.Tensor, _SHIFT)
    b = _operand(sums, aten.sum.dim_IntList, [0], True, dtype=torch.int32)
    unsigned = _operand(product, aten._int_mm.default, b)
    shifted = _operand(unsigned, aten._to_copy.default, dtype=torch.uint8)
    widened = _operand(shifted, aten.add.Tensor, _SHIFT)
    a = _operand(widened, aten._to_copy.default, dtype=torch.int32)
    if a is None or b is None or a.meta["val"].dtype != torch.int8:
        return None
    # `alpha` would scale the correction, and a shift of 128.0 would make it a float.
    is_plain = not difference.kwargs and difference.meta["val"].dtype == torch.int32
    return (a, b) if is_plain else None


def _operand(node: Any, op: Any, *others: Any, **options: Any) -> fx.Node | None:
    """Return `x`, if the node is `op(x, *others, **options)`."""
    if not isinstance(node, fx.Node) or node.target is not op:
        return None
    x, *rest = node.args
    matches = (tuple(rest), node.kwargs) == (others, options)
    return x if matches and isinstance(x, fx.Node) else None


def _erase_if_unused(node: fx.Node) -> None:
    """Its inputs follow it. `a` and `b` end the recursion, since the new product uses them."""
    if not node.users:
        inputs = node.all_input_nodes
        node.graph.erase_node(node)
        for each in inputs:
            _erase_if_unused(each)
