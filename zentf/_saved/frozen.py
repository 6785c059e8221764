"""Opens a frozen graph: a GraphDef in a .pb file, with its weights as constants."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from zentf._failure import Failure, summary

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NO_RESULT = ("Const", "Placeholder", "PlaceholderWithDefault", "NoOp", "Assert")


class FrozenGraph:
    """Is used as a loaded SavedModel is.

    Its inputs are its placeholders, and its outputs the nodes that nothing reads. `serve` takes the
    inputs in the graph's order, and gives the one output or else a dict. The signature takes them
    by name, and always gives a dict.
    """

    def __init__(self, path: Path) -> None:
        graph = _read(path)
        whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
        ops = whole.graph.get_operations()
        read = {x.op for op in ops for x in op.inputs}.union(*(op.control_inputs for op in ops))
        ends = [op for op in ops if op not in read and op.outputs and op.type not in _NO_RESULT]
        inputs = [op.outputs[0] for op in ops if op.type == "Placeholder" and op in read]
        if not (inputs and ends):
            raise Failure("the graph has no placeholder, or no node that could be its output")
        pruned = whole.prune(inputs, {op.name: op.outputs[0] for op in ends})
        specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in _named(inputs).items()}

        def serve(*args: tf.Tensor) -> Any:
            results = pruned(*args)
            return next(iter(results.values())) if len(results) == 1 else results

        def signature(**kwargs: tf.Tensor) -> Any:
            return pruned(*(kwargs[name] for name in specs))

        self.serve = tf.function(serve, autograph=False).get_concrete_function(*specs.values())
        by_name = tf.function(signature, autograph=False).get_concrete_function(**specs)
        self.signatures = {"serving_default": by_name}


def _read(path: Path) -> Any:
    try:
        graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    except Exception as error:  # Each implementation of protobuf has classes of its own.
        raise Failure(f"not a frozen graph, or damaged or cut short: {summary(error)}") from None
    if variable := next((node.name for node in graph.node if node.op in _VARIABLES), None):
        raise Failure(f"the graph is not frozen: '{variable}' is a variable, and has no value")
    for node in graph.node:
        node.ClearField("device")
    return graph


def _named(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
    """By names that a keyword argument can have: "import/x" becomes "import_x"."""
    named: dict[str, tf.Tensor] = {}
    for each in inputs:
        name = re.sub(r"\W|^(?=\d)", "_", each.op.name)
        while name in named:
            name += "_"
        named[name] = each
    return named
