"""A copy of a traced function that is cheaper to call, with notes for the graph pass.

tensorflow_plugin/lowering/annotations.h says what the notes mean.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from zentf._call import private

_XLA_MARKS = ("_XlaMustCompile", "_noinline")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# Stateful ops that neither keep an input nor change what a second run would give.
_HARMLESS = (
    *("ReadVariableOp", "ResourceGather", "VarHandleOp", "VariableShape", "DisableCopyOnRead"),
    *("StatefulPartitionedCall", "While", "If", "Case", "Assert", "LookupTableFind", "Random"),
)
_MOST_AXES = 8

_serial = itertools.count()


@dataclasses.dataclass
class Rewritten:
    definitions: list[Any]  # The last one is the function itself.
    captures: list[tf.Tensor]  # Its further arguments.
    is_pure: bool
    took_back_xla: bool


def rewrite(
    concrete: Any,
    captures: list[tf.Tensor],
    variables: list[tf.Tensor],
    precision: Mapping[str, str],
    mark: int,
) -> Rewritten:
    """`captures` stand for those of `concrete`. `variables` are the handles that `mark` knows."""
    main = type(concrete.function_def).FromString(concrete.function_def.SerializeToString())
    functions = [*concrete.graph.as_graph_def().library.function, main]
    by_name = {function.signature.name: function for function in functions}
    ops = {node.op for function in functions for node in function.node_def}
    is_pure = not any(
        op.startswith("Inplace") or (private.is_stateful(op) and not op.startswith(_HARMLESS))
        for op in ops
    )
    on_cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
    took_back_xla = on_cpu and _take_back_xla(by_name)
    remaining = _inline_captures(main, captures, variables)

    suffix = f"_zentf{next(_serial)}"
    for function in functions:
        function.signature.name += suffix
        for node in function.node_def:
            node.op += suffix * (node.op in by_name)
            for callee in _callees(node):
                callee.name += suffix * (callee.name in by_name)
        for name, value in precision.items() if function.signature.input_arg else ():
            function.arg_attr[0].attr[f"_zentf_{name}"].s = value.encode()
    if main.signature.input_arg:
        main.arg_attr[0].attr["_zentf_call"].i = mark
    return Rewritten(functions, remaining, is_pure, took_back_xla)


def _callees(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        yield from [value.func] if value.HasField("func") else value.list.func


def _is_marked(holder: Any) -> bool:
    return _XLA_MARKS[0] in holder.attr and holder.attr[_XLA_MARKS[0]].b


def _needs_xla(node: Any) -> bool:
    """What TensorFlow's own kernels for the CPU may lack, or sum in too narrow a type."""
    attributes = node.attr
    channels_first = "data_format" in attributes and attributes["data_format"].s.startswith(b"NC")
    if node.op in ("Mean", "Sum"):
        return attributes["T"].type in (tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum)
    if node.op.startswith("Conv3D") and not channels_first:  # Groups and dilations need us or XLA.
        if node.op == "Conv3D":
            return bool(attributes["T"].type == tf.float64.as_datatype_enum)
        is_dilated = "dilations" in attributes and set(attributes["dilations"].list.i) != {1}
        return is_dilated or "Filter" in node.op
    return node.op.startswith("Xla") or (channels_first and node.op != "BiasAdd")


def _take_back_xla(by_name: Mapping[str, Any]) -> bool:
    def must_stay(function: Any) -> bool:
        called = (by_name.get(each.name) for node in function.node_def for each in _callees(node))
        return any(map(_needs_xla, function.node_def)) or any(
            must_stay(each) for each in called if each and not _is_marked(each)
        )

    freed = {name for name, each in by_name.items() if _is_marked(each) and not must_stay(each)}
    calls = [
        node
        for function in by_name.values()
        for node in function.node_def
        if (node.attr["f"].func.name if node.op in _CALLS else node.op) in freed
    ]
    for holder in (*map(by_name.__getitem__, freed), *calls):
        for name in set(_XLA_MARKS) & set(holder.attr):
            del holder.attr[name]
    return bool(freed)


def _inline_captures(
    function: Any, captures: list[tf.Tensor], variables: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Replace arguments by nodes, and return the captures that stay arguments.

    A node that names a variable costs a tenth as much. A few integers are axes or sizes, which the
    graph pass must see.
    """
    parameters = list(function.signature.input_arg)
    first = len(parameters) - len(captures)
    places = {id(handle): place for place, handle in enumerate(variables)}
    sources, kept = {}, list(range(first))
    for index, capture in enumerate(captures, first):
        parameter, place = parameters[index], places.get(id(capture))
        may_go = index > 0  # The notes need an argument to stand on.
        if may_go and capture.dtype.is_integer and capture.shape.num_elements() <= _MOST_AXES:
            node = function.node_def.add(name=parameter.name, op="Const")
            node.attr["dtype"].type = capture.dtype.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(capture.numpy()))
            sources[parameter.name] = f"{parameter.name}:output:0"
            continue
        named = private.name_of(capture) if may_go and place is not None else None
        if named is None:
            kept.append(index)
            if place is not None:
                function.arg_attr[index].attr["_zentf_variable"].i = place
            continue
        node = function.node_def.add(name=parameter.name, op="VarHandleOp", device=capture.device)
        node.attr["shared_name"].s, node.attr["container"].s = named[0].encode(), named[1].encode()
        node.attr["dtype"].type = named[2].dtype
        node.attr["shape"].shape.CopyFrom(named[2].shape)
        node.attr["_zentf_variable"].i = place
        sources[parameter.name] = f"{parameter.name}:resource:0"

    for node in function.node_def:
        node.input[:] = [sources.get(name, name) for name in node.input]
    for name, value in function.ret.items():
        function.ret[name] = sources.get(value, value)
    attributes = [function.arg_attr[index].SerializeToString() for index in kept]
    function.ClearField("arg_attr")
    function.ClearField("resource_arg_unique_id")
    for place, serialized in enumerate(attributes):
        function.arg_attr[place].ParseFromString(serialized)
    for index in sorted(set(range(len(parameters))) - set(kept), reverse=True):
        del function.signature.input_arg[index]
        if "_input_shapes" in function.attr:
            del function.attr["_input_shapes"].list.shape[index]
    return [captures[index - first] for index in kept[first:]]
