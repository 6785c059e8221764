"""Translates a node of an ATen graph for the engine. A node is ours exactly when that succeeds.

Each function in the `lower_*` modules takes a `Builder` and then the op's own arguments, with a
`Value` for each tensor. It returns the result, or a list of them with None for those that it does
not compute. A result that is only a name is stored in the type in which the engine computes.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from zentf._torch.builder import Builder, Refusal, Value, need, wide
from zentf._torch.engine import TYPES
from zentf._torch.sizes import size_of

Function = TypeVar("Function", bound=Callable[..., Any])

# Both are by the ops' full names, such as "aten.add.Tensor".
LOWERINGS: dict[str, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}  # These are written in PyTorch's own ops.

# The traced result shows their effect.
_RESULT_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def full_name(op: str) -> str:
    """ "abs" is short for "aten.abs.default", and "prims::x" for "prims.x.default"."""
    namespace, _, name = op.rpartition("::")
    return f"{namespace or 'aten'}.{name}{'' if '.' in name else '.default'}"


def lowers(*ops: str, table: dict[str, Any] = LOWERINGS) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(map(full_name, ops), function))
        return function

    return register


def is_known(node: fx.Node) -> bool:
    return str(node.target) in LOWERINGS or str(node.target) in DECOMPOSITIONS


def check_tensor(example: torch.Tensor) -> None:
    need(example.device.type == "cpu", "placement", "it is not on the CPU")
    need(example.dtype in TYPES, "type", f"we do not handle {example.dtype}")
    is_plain = example.layout == torch.strided and not (example.is_nested or example.is_neg())
    need(is_plain, "type", "we handle only plain, strided tensors")


def lower(g: Builder, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """Return the node's `Value`, or a list of them. `value_of` is asked for its inputs' tensors."""
    if node.target is operator.getitem:
        return value_of(node.all_input_nodes[0])[node.args[1]]
    op, examples = str(node.target), pytree.tree_leaves(node.meta.get("val"))
    need(is_known(node), "unknown_op", "we do not have this op")
    need(examples and isinstance(examples[0], torch.Tensor), "unknown_shape", "it was not traced")
    check_tensor(examples[0])
    inputs = {each: _argument(each, value_of) for each in node.all_input_nodes}
    if op in LOWERINGS:
        args, kwargs = fx.map_arg((node.args, node.kwargs), inputs.__getitem__)
        g.node, g.results = node, examples
        options = {name: x for name, x in kwargs.items() if name not in _RESULT_OPTIONS}
        results = LOWERINGS[op](g, *args, **options)
    else:
        results = _lower_pieces(g, node, inputs)

    is_fixed = all(x.is_fixed for x in inputs.values() if isinstance(x, Value))
    if not isinstance(node.meta["val"], list | tuple):
        return _value(g, results, examples[0], is_fixed)
    results = [*results, *[None] * (len(node.meta["val"]) - len(results))]
    needed = {user.args[1] for user in node.users if user.users}
    need(all(results[i] is not None for i in needed), "attribute", "a by-product of it is used")
    pairs = zip(results, node.meta["val"], strict=True)
    return [each and _value(g, each, example, is_fixed) for each, example in pairs]


def _argument(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    example = node.meta.get("val")
    if isinstance(example, int | torch.SymInt):
        return size_of(example)
    need(isinstance(example, torch.Tensor), "attribute", "one of its options is not a constant")
    check_tensor(example)
    return value_of(node)


def _value(g: Builder, result: str | Value, example: torch.Tensor, is_fixed: bool) -> Value:
    if isinstance(result, str):
        value = Value(result, wide(example.dtype), example, is_fixed)
    else:
        value = dataclasses.replace(result, example=example, is_fixed=is_fixed)
    g.note_sizes(value)
    return value


def _lower_pieces(g: Builder, node: fx.Node, inputs: Mapping[fx.Node, Any]) -> Any:
    """The graph keeps the whole op, so PyTorch runs that if we refuse one of its pieces."""
    if "zentf_pieces" not in node.meta:
        node.meta["zentf_pieces"] = _decompose(node)
    pieces = node.meta["zentf_pieces"]
    values = dict(zip(pieces.find_nodes(op="placeholder"), inputs.values(), strict=True))
    for piece in pieces.nodes:
        need(piece.op != "get_attr", "attribute", "we lack a part of it")
        if piece.op == "call_function" and not isinstance(piece.meta.get("val"), torch.SymInt):
            values[piece] = lower(g, piece, values.__getitem__)
    return fx.map_arg(pieces.output_node().args[0], values.__getitem__)


def _decompose(node: fx.Node) -> fx.Graph:
    sources = node.all_input_nodes

    def call(*examples: Any) -> Any:
        given = dict(zip(sources, examples, strict=True))
        args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
        result = DECOMPOSITIONS[str(node.target)](*args, **kwargs)
        if result is NotImplemented:
            raise Refusal("attribute", "we lack one of its options")
        return result

    examples = [source.meta["val"] for source in sources]
    with detect_fake_mode(pytree.tree_leaves([node.meta["val"]])), torch.no_grad():
        graph: fx.Graph = make_fx(call)(*examples).graph
    graph.eliminate_dead_code()
    return graph
