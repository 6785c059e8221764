"""From a traced function to the graph that an exported model stores.

The graph has TensorFlow's own nodes, as its runtime would see them: functions are inlined, and
loops and branches are made of Switches and Merges. Variables and large constants name tensors of
the file.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import eager_graphs, private
from zentf._exported import float64, folding
from zentf._exported.file import STORED_TYPES

# The lowering reads the values of small constants, and needs none of the others'.
_MOST_BYTES_IN_GRAPH = 1024
# It also looks for constants that are all ones or all zeros, and those take no room.
_MOST_REPEATS_IN_GRAPH = 1 << 20

# They would keep a function from being inlined.
_MARKS = ("_XlaMustCompile", "_XlaCompile", "_noinline", "api_implements")
_CONTROL_FLOW = ("If", "StatelessIf", "While", "StatelessWhile")
_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


class Tensors:
    """The weights of one file. Each is stored once, however many graphs or nodes name it."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[Any, str] = {}

    def name(self, identity: Any, wanted: str, array: np.ndarray) -> str:
        if identity not in self._names:
            self._names[identity] = f"{len(self._names)}/{wanted}"
            self.arrays[self._names[identity]] = array
        return self._names[identity]


def stored_graph(
    concrete: Any,
    returned: list[int],
    is_eager: bool,
    precision: Mapping[str, str],
    tensors: Tensors,
) -> Any:
    """Return a GraphDef with the outputs that are `returned`.

    If the original `is_eager`, it gives the answers of eager ops.
    """
    graph = concrete.graph.as_graph_def()
    nodes = {node.name: node for node in graph.node}
    if is_eager:
        for name, value in eager_graphs.constant_values(concrete.graph).items():
            eager_graphs.make_constant(nodes[name], value)
    count = len(concrete.inputs) - len(concrete.captured_inputs)
    variables = _define_captures(concrete, nodes, count)
    arguments = [_as_argument(graph, nodes[each.op.name]) for each in concrete.inputs[:count]]
    results = _add_results(graph, concrete, returned)
    for function in graph.library.function:
        _freeze_reference_variables(function)
    _allow_inlining(graph)
    graph = private.run_grappler(graph, results, _passes(is_eager))
    graph = folding.decide_branches(graph, results)
    if float64.remove(graph):
        graph = private.run_grappler(graph, results, ["dependency", "pruning"])
    graph.ClearField("library")
    graph.ClearField("debug_info")
    _spell_out_updates(graph)
    _split_complex_constants(graph)
    for node in graph.node:
        _simplify(node)
        if node.op == "VarHandleOp" and (variable := variables.get(node.name)) is not None:
            name = tensors.name(id(variable.handle), variable.name, variable.array)
            node.attr["shared_name"].s = name.encode()
        elif node.op == "Const":
            _store_if_large(node, tensors)
    _number_ends(graph, arguments, results, precision)
    return graph


def _passes(is_eager: bool) -> list[str]:
    """TensorFlow folds its graphs' constants, but that can change an eager model's answers."""
    folding = [] if is_eager else ["constfold"]
    return ["function", *folding, "common_subgraph_elimination", "loop", "dependency", "pruning"]


class _Variable:
    def __init__(self, handle: tf.Tensor, name: str, dtype: tf.DType) -> None:
        self.handle, self.name = handle, name
        self.array = np.asarray(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))


def _define_captures(concrete: Any, nodes: Mapping[str, Any], count: int) -> dict[str, _Variable]:
    """Turn their placeholders into constants and variables, and return the latter by node."""
    names = {id(each.handle): each.name.removesuffix(":0") for each in concrete.graph.variables}
    variables = {}
    for placeholder, value in zip(concrete.inputs[count:], concrete.captured_inputs, strict=True):
        node = nodes[placeholder.op.name]
        if value.dtype != tf.resource:
            eager_graphs.make_constant(node, value)
            continue
        # Any other resource, such as a lookup table, is refused for the ops that use it.
        dtype = private.variable_type(value)
        node.op = "VarHandleOp"
        node.ClearField("attr")
        node.attr["dtype"].type = (dtype or tf.float32).as_datatype_enum
        node.attr["shared_name"].s = node.name.encode()
        if dtype is not None:
            variables[node.name] = _Variable(value, names.get(id(value), node.name), dtype)
        shape = variables[node.name].array.shape if dtype is not None else ()
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return variables


def _add_node(graph: Any, name: str, op: str, inputs: list[str], **types: int) -> Any:
    node = graph.node.add(name=name, op=op, input=inputs)
    for attribute, number in types.items():
        node.attr[attribute].type = number
    return node


def _as_argument(graph: Any, placeholder: Any) -> Any:
    """Return the placeholder of an input, in a type that NumPy has and that we can take.

    NumPy lacks bfloat16, so such an input is float32 and is rounded. A float64 one is float32 too
    if it is only ever cast to that, as by Keras's layers.
    """
    single, dtype = tf.float32.as_datatype_enum, placeholder.attr["dtype"].type
    argument = type(placeholder).FromString(placeholder.SerializeToString())
    if dtype == tf.bfloat16.as_datatype_enum:
        argument.name, argument.attr["dtype"].type = f"{argument.name}/zentf_float32", single
        graph.node.append(argument)
        placeholder.op, placeholder.input[:] = "Cast", [argument.name]
        placeholder.ClearField("attr")
        placeholder.attr["SrcT"].type, placeholder.attr["DstT"].type = single, dtype
    elif dtype == tf.float64.as_datatype_enum:
        readers = [node for node in graph.node if placeholder.name in node.input]
        if all(map(eager_graphs.rounds_to_float32, readers)):
            argument.attr["dtype"].type = placeholder.attr["dtype"].type = single
            for node in readers:
                node.attr["SrcT"].type = single
    return argument


def _add_results(graph: Any, concrete: Any, returned: list[int]) -> list[str]:
    """Each waits for the function's effects, so that those are kept. bfloat16 becomes float32."""
    effects = [f"^{op.name}" for op in concrete.graph.control_outputs]
    names = []
    for index, output in enumerate(concrete.outputs[each] for each in returned):
        name, source, dtype = f"zentf_result_{index}", output.name, output.dtype.as_datatype_enum
        if output.dtype == tf.bfloat16:
            single = tf.float32.as_datatype_enum
            source = _add_node(
                graph, f"{name}/widen", "Cast", [source], SrcT=dtype, DstT=single
            ).name
            dtype = single
        names.append(_add_node(graph, name, "Identity", [source, *effects], T=dtype).name)
    return names


def _freeze_reference_variables(function: Any) -> None:
    """TF1's variables are nodes, which find their values in the process by a shared name."""
    ports = {}
    for node in function.node_def:
        if node.op == "VariableV2":
            eager_graphs.make_constant(node, _reference_variable(node))
            ports[f"{node.name}:ref:0"] = f"{node.name}:output:0"
    for node in function.node_def if ports else ():
        node.input[:] = [ports.get(each, each) for each in node.input]


def _reference_variable(node: Any) -> tf.Tensor:
    def read() -> tf.Tensor:
        variable = tf.raw_ops.VariableV2(
            shape=tf.TensorShape(node.attr["shape"].shape),
            dtype=tf.as_dtype(node.attr["dtype"].type),
            container=node.attr["container"].s,
            shared_name=node.attr["shared_name"].s or node.name,
        )
        return tf.identity(variable)

    return tf.compat.v1.wrap_function(read, [])()


def _allow_inlining(graph: Any) -> None:
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    for holder in (*functions, *nodes):
        for mark in set(_MARKS) & set(holder.attr):
            del holder.attr[mark]
    for node in nodes:
        node.ClearField("device")
        if "_class" in node.attr:
            del node.attr["_class"]
        if node.op in _CONTROL_FLOW:
            node.attr["_lower_using_switch_merge"].b = True


def _spell_out_updates(graph: Any) -> None:
    """variable += x becomes variable = variable + x."""
    for node in [node for node in graph.node if node.op in _UPDATES]:
        handle, operand, *controls = node.input
        dtype, after = node.attr["dtype"].type, f"^{folding.node_of(operand)}"
        inputs = [handle, *dict.fromkeys([*controls, after])]
        old = _add_node(graph, f"{node.name}/zentf_old", "ReadVariableOp", inputs, dtype=dtype)
        new = _add_node(
            graph, f"{node.name}/zentf_new", _UPDATES[node.op], [old.name, operand], T=dtype
        )
        node.op, node.input[1] = "AssignVariableOp", new.name


def _split_complex_constants(graph: Any) -> None:
    """The file has no complex type, so each becomes a Complex of two real constants."""
    single, pair = tf.float32.as_datatype_enum, tf.complex64.as_datatype_enum
    for node in [node for node in graph.node if node.op == "Const"]:
        if node.attr["dtype"].type != pair:
            continue
        value = tf.make_ndarray(node.attr["value"].tensor)
        parts = {f"{node.name}/zentf_real": value.real, f"{node.name}/zentf_imag": value.imag}
        for name, part in parts.items():
            constant = _add_node(graph, name, "Const", list(node.input), dtype=single)
            constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(part))
        node.op, node.input[:] = "Complex", list(parts)
        node.ClearField("attr")
        node.attr["T"].type, node.attr["Tout"].type = single, pair


def _simplify(node: Any) -> None:
    """Leave only what defines the node's result."""
    for field in ("device", "experimental_debug_info", "experimental_type"):
        node.ClearField(field)
    for name in [name for name in node.attr if name.startswith("_") and name != "_zentf_optional"]:
        del node.attr[name]
    if node.op == "PlaceholderWithDefault":
        node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
    elif node.op == "DisableCopyOnRead":
        node.op, node.input[0] = "NoOp", f"^{folding.node_of(node.input[0])}"


def _store_if_large(node: Any, tensors: Tensors) -> None:
    proto = node.attr["value"].tensor
    dtype, sizes = tf.as_dtype(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    if dtype.name not in STORED_TYPES or math.prod(sizes) * dtype.size <= _MOST_BYTES_IN_GRAPH:
        return
    array = tf.make_ndarray(proto)
    bits = array.reshape(-1).view(f"u{dtype.size}")
    if array.size <= _MOST_REPEATS_IN_GRAPH and (bits == bits[0]).all():
        stored = tf.make_tensor_proto(array.reshape(-1)[0], dtype)
    else:
        stored = type(proto)(dtype=proto.dtype)
        identity = dtype, array.shape, hashlib.sha256(bits.data).digest()
        node.attr["_zentf_tensor"].s = tensors.name(identity, node.name, array).encode()
    stored.tensor_shape.CopyFrom(proto.tensor_shape)
    proto.CopyFrom(stored)


def _number_ends(
    graph: Any, arguments: list[Any], results: list[str], precision: Mapping[str, str]
) -> None:
    nodes = {node.name: node for node in graph.node}
    for index, placeholder in enumerate(arguments):
        node = nodes.get(placeholder.name) or graph.node.add(name=placeholder.name)
        node.op = "_Arg"
        node.ClearField("attr")
        node.attr["index"].i, node.attr["T"].type = index, placeholder.attr["dtype"].type
        node.attr["_output_shapes"].list.shape.append(placeholder.attr["shape"].shape)
        for name, value in precision.items():
            node.attr[f"_zentf_{name}"].s = value.encode()
    for index, name in enumerate(results):
        _add_node(graph, f"{name}/return", "_Retval", [name]).attr["index"].i = index
