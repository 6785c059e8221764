"""Makes the graph of eager code give eager answers.

Eager code never meets Grappler, some of whose passes change answers. Constant folding turns x / 49
into x * (1 / 49), and regroups sums. The arithmetic pass turns argmax(relu(x)) into argmax(x), and
the remapper turns maximum(x, 2 * x) into a LeakyRelu. None has a switch for a single rewrite, so
these passes are turned off. What we need of them is the plain folding of constants, done here.
"""

import functools
from typing import Any

import tensorflow as tf

from zentf._call import private

_MOST_FOLDED_ELEMENTS = 64 << 10  # A rotary table fits. A large Fill is cheaper as an op.


@functools.lru_cache(maxsize=8)
def without_inexact_passes(serialized_config: bytes) -> bytes:
    config = tf.compat.v1.ConfigProto.FromString(serialized_config)
    options = config.graph_options.rewrite_options
    options.constant_folding = options.arithmetic_optimization = options.remapping = options.OFF
    options.auto_mixed_precision_mkl = options.auto_mixed_precision_onednn_bfloat16 = options.OFF
    return bytes(config.SerializeToString())


def constant_values(graph: tf.Graph) -> dict[str, tf.Tensor]:
    """Run the nodes that read only constants as eager ops, as the original runs them."""
    values: dict[tf.Operation, tf.Tensor] = {}
    for op in graph.get_operations():
        if _is_foldable(op) and all(x.op in values for x in op.inputs):
            try:
                values[op] = _run(op, [values[x.op] for x in op.inputs])
            except tf.errors.OpError:
                continue  # The call will raise it.
    return {op.name: value for op, value in values.items()}


def make_constant(node: Any, value: tf.Tensor) -> None:
    if node.op == "Const":
        return
    node.op = "Const"
    for field in ("input", "attr", "experimental_type"):
        node.ClearField(field)
    node.attr["dtype"].type = value.dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy(), value.dtype))


def rounds_to_float32(node: Any) -> bool:
    """Whether the node is a cast that NumPy would do in the same way."""
    single = tf.float32.as_datatype_enum
    return bool(
        node.op == "Cast" and node.attr["DstT"].type == single and not node.attr["Truncate"].b
    )


def fold_constants(graph: tf.Graph, definition: Any) -> None:
    """In the graph's FunctionDef, replace the nodes that read only constants by their values.

    Equal constants become one, so that the graph pass can see that two layers compute the same from
    them.
    """
    by_name = constant_values(graph)
    firsts: dict[Any, str] = {}
    ports: dict[str, str] = {}
    for node in definition.node_def:
        if (value := by_name.get(node.name)) is None:
            continue
        key = value.dtype, tuple(value.shape), value.numpy().tobytes(), node.device
        ports[node.name] = f"{firsts.setdefault(key, node.name)}:output:0"
        make_constant(node, value)

    def renamed(port: str) -> str:
        return ports.get(port.partition(":")[0], port) if ":" in port else port

    for node in definition.node_def:
        node.input[:] = map(renamed, node.input)
    for result, port in definition.ret.items():
        definition.ret[result] = renamed(port)


def _is_foldable(op: tf.Operation) -> bool:
    if len(op.outputs) != 1 or op.control_inputs or not (op.inputs or op.type == "Const"):
        return False
    count, dtype = op.outputs[0].shape.num_elements(), op.outputs[0].dtype
    return (
        (dtype.is_floating or dtype.is_integer or dtype.is_bool)
        and count is not None
        and count <= _MOST_FOLDED_ELEMENTS
        and not (op.op_def.is_stateful or op.type == "PlaceholderWithDefault")
        and not any(each.type.endswith(("func", "func)", "shape")) for each in op.op_def.attr)
    )


def _run(op: tf.Operation, inputs: list[tf.Tensor]) -> tf.Tensor:
    if op.type == "Const":
        return tf.constant(tf.make_ndarray(op.get_attr("value")))
    attributes = [x for each in op.op_def.attr for x in (each.name, op.get_attr(each.name))]
    return private.execute("", op.type, inputs, tuple(attributes), 1)[0]
