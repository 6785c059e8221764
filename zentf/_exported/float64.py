"""Does a graph's incidental float64 arithmetic at export, since the library has no such type.

Python's `/` on integers gives float64, so it turns up in float32 models: in a constant scale, or in
MPNet's `cast(log(distance / 8) * c, int32)` on the distances between positions. In float32 that
could fall on the other side of an integer. So TensorFlow computes it now. If it reads only
constants, it becomes a constant. If it also reads one integer tensor that follows from the inputs'
sizes, it is computed for every such integer, and becomes a lookup in that table. Anything else is
left, and refused.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from zentf._call import eager_graphs, private
from zentf._exported.folding import (
    Nodes,
    constants_among,
    data_inputs,
    follows_from_sizes,
    node_of,
    walk,
)

# The table is for the integers from minus this up to this. Another gets the error of a gather.
_LARGEST = 1 << 16

_DOUBLE = tf.float64.as_datatype_enum
_INTEGERS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
_COMPARISONS = {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"}
_ARITHMETIC = {
    "Identity", "Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "Pow", "Minimum", "Maximum",
    "Neg", "Abs", "Sign", "Square", "Sqrt", "Rsqrt", "Exp", "Log", "Floor", "Ceil", "Round",
}  # fmt: skip


def remove(graph: Any) -> bool:
    """Change a GraphDef without functions, and return whether that left any nodes unused."""
    nodes = {node.name: node for node in graph.node}
    calculations = [_Calculation(nodes, node) for node in graph.node if _leaves_float64(node)]
    if not calculations:
        return False
    known = constants_among(graph, {name for each in calculations for name in each.operands})
    for each in calculations:
        match [name for name in each.operands if name not in known]:
            case []:
                each.become_constant(known)
            case [name] if each.operands[name] in _INTEGERS and follows_from_sizes(nodes, name):
                each.become_lookup(graph, known, name)
    return True


class _Calculation:
    """A node whose result is not float64, with the elementwise float64 nodes before it."""

    def __init__(self, nodes: Nodes, last: Any) -> None:
        self._last = last
        self._nodes = {node.name: node for node in walk(nodes, last.name, _is_float64_step)}
        # What they read from other nodes, with its type.
        self.operands = {
            name: node.attr["SrcT" if node.op == "Cast" else "T"].type
            for node in self._nodes.values()
            for name in data_inputs(node)
            if name not in self._nodes
        }
        # So that the result stays in its loop or its branch, and after its assertions.
        # A float64 constant must go, so its own place counts instead.
        sources = {node_of(name) for node in self._nodes.values() for name in node.input}
        places = [
            nodes[x].input if nodes[x].op == "Const" else [x] for x in sources - {*self._nodes}
        ]
        self._after = sorted({f"^{node_of(name)}" for place in places for name in place})

    def become_constant(self, known: Mapping[str, tf.Tensor]) -> None:
        eager_graphs.make_constant(self._last, self._value(self._last.name, dict(known)))
        self._last.input[:] = self._after

    def become_lookup(self, graph: Any, known: Mapping[str, tf.Tensor], keys: str) -> None:
        if any(known[name].shape.rank for name in self.operands if name != keys):
            return
        last, dtype = self._last, tf.as_dtype(self.operands[keys])
        table = self._value(last.name, {**known, keys: tf.range(-_LARGEST, _LARGEST, dtype=dtype)})

        def constant(role: str, value: tf.Tensor) -> str:
            node = graph.node.add(name=f"{last.name}/zentf_{role}")
            eager_graphs.make_constant(node, value)
            node.input[:] = self._after
            return str(node.name)

        offset = constant("offset", tf.constant(_LARGEST, dtype))
        rows = graph.node.add(name=f"{last.name}/zentf_rows", op="AddV2", input=[keys, offset])
        last.op = "GatherV2"
        last.input[:] = constant("table", table), rows.name, constant("axis", tf.constant(0))
        last.ClearField("attr")
        rows.attr["T"].type = last.attr["Tindices"].type = dtype.as_datatype_enum
        last.attr["Tparams"].type = table.dtype.as_datatype_enum
        last.attr["Taxis"].type = tf.int32.as_datatype_enum

    def _value(self, name: str, values: dict[str, tf.Tensor]) -> tf.Tensor:
        if name not in values:
            node = self._nodes[name]
            inputs = [self._value(each, values) for each in data_inputs(node)]
            types = [
                x
                for key in ("T", "SrcT", "DstT")
                if key in node.attr
                for x in (key, node.attr[key].type)
            ]
            values[name] = private.execute("", node.op, inputs, tuple(types), 1)[0]
        return values[name]


def _leaves_float64(node: Any) -> bool:
    if node.op == "Cast":
        is_plain = "Truncate" not in node.attr or not node.attr["Truncate"].b
        return bool(is_plain and node.attr["SrcT"].type == _DOUBLE != node.attr["DstT"].type)
    return bool(node.op in _COMPARISONS and node.attr["T"].type == _DOUBLE)


def _is_float64_step(node: Any) -> bool:
    if node.op == "Cast":
        return bool(node.attr["DstT"].type == _DOUBLE)
    return bool(node.op in _ARITHMETIC and node.attr["T"].type == _DOUBLE)
