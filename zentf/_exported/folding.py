"""What is known about a GraphDef's tensors before any call. The graph has no functions."""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import tensorflow as tf

from zentf._call import eager_graphs, private

_SIZES = ("Shape", "ShapeN", "Size")
_DATA = ("Placeholder", "VarHandleOp")

Nodes = Mapping[str, Any]


def constants_among(graph: Any, names: Set[str]) -> dict[str, tf.Tensor]:
    """Grappler folds a copy of the graph, and so sees through static sizes.

    It is not asked about what depends on data, since it would take x * 0 for 0.
    """
    nodes = {node.name: node for node in graph.node}
    asked = sorted(name for name in names if name in nodes and follows_from_sizes(nodes, name))
    folded = private.run_grappler(graph, asked, ["constfold"]).node if asked else []
    return {
        node.name: tf.constant(tf.make_ndarray(node.attr["value"].tensor))
        for node in folded
        if node.name in asked and node.op == "Const"
    }


def decide_branches(graph: Any, fetches: list[str]) -> Any:
    """Return the graph without the branches that no call can take.

    Swin, for example, chooses its windows with tf.cond on its image's static size, and we need them
    as constants. One choice may decide the next, so this goes on until it finds no more.
    """
    decided: set[str] = set()
    while True:
        predicates = {node.input[1] for node in graph.node if node.op == "Switch"} - decided
        known = constants_among(graph, predicates)
        if not known:
            return graph
        for node in graph.node:
            if node.name in known and node.op != "Const":
                after = sorted({f"^{node_of(name)}" for name in node.input})
                eager_graphs.make_constant(node, known[node.name])
                node.input[:] = after
        decided |= known.keys()
        graph = private.run_grappler(graph, fetches, ["loop", "dependency", "pruning"])


def follows_from_sizes(nodes: Nodes, name: str) -> bool:
    """Whether it depends only on constants and on the sizes of tensors."""
    if nodes[node_of(name)].op in _SIZES:
        return True
    sources = walk(nodes, node_of(name), lambda node: node.op not in _SIZES)
    return not any(node.op in _DATA for node in sources)


def walk(nodes: Nodes, start: str, enters: Callable[[Any], bool]) -> Iterator[Any]:
    """Yield a node, and those that it reads through nodes which are entered."""
    pending, seen = [nodes[start]], {start}
    while pending:
        yield (node := pending.pop())
        for name in map(node_of, data_inputs(node)):
            if name not in seen and enters(nodes[name]):
                seen.add(name)
                pending.append(nodes[name])


def data_inputs(node: Any) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def node_of(name: str) -> str:
    return name.removeprefix("^").partition(":")[0]
