"""A copy of a traced function that is cheaper to call, with notes for the graph pass.

tensorflow_plugin/lowering/annotations.h says what the notes mean.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from zentf._call import eager_graphs, private, xla

# Stateful ops that neither keep an input nor change what a second run would give.
_HARMLESS = (
    *("ReadVariableOp", "ResourceGather", "VarHandleOp", "VariableShape", "DisableCopyOnRead"),
    *("StatefulPartitionedCall", "While", "If", "Case", "Assert", "LookupTableFind", "Random"),
    "CheckNumerics",
)
_MOST_AXES = 8
_LEAST_OPENED_BATCH = 8  # Fewer examples are hardly worth shards, and may not be a batch at all.

_serial = itertools.count()


@dataclasses.dataclass
class Rewritten:
    definitions: list[Any]  # The last one is the function itself.
    captures: list[tf.Tensor]  # Its further arguments.
    dtypes: list[tf.DType]  # Of its own arguments.
    stateful_ops: set[str]
    took_back_xla: bool
    left_to_xla: str | None  # The op for whose sake XLA keeps a function.

    @functools.cached_property
    def side_effects(self) -> list[str]:
        return sorted(op for op in self.stateful_ops if not op.startswith(_HARMLESS))

    @property
    def is_pure(self) -> bool:
        return not self.side_effects


def rewrite(
    concrete: Any,
    captures: list[tf.Tensor],
    variables: list[tf.Tensor],
    precision: Mapping[str, str],
    mark: int,
    is_eager: bool,
) -> Rewritten:
    """`captures` stand for those of `concrete`. `variables` are the handles that `mark` knows."""
    main = type(concrete.function_def).FromString(concrete.function_def.SerializeToString())
    if is_eager:
        eager_graphs.fold_constants(concrete.graph, main)
    functions = [*concrete.graph.as_graph_def().library.function, main]
    by_name = {function.signature.name: function for function in functions}
    ops = {node.op for function in functions for node in function.node_def}
    stateful = {op for op in ops if op.startswith("Inplace") or private.is_stateful(op)}
    took_back_xla, left_to_xla = xla.take_back(by_name)
    count = len(main.signature.input_arg) - len(captures)
    if not took_back_xla:  # Else the original may have to run after all, on the same arguments.
        _hoist_casts(main, count)
    _open_batch(functions, count)
    dtypes = [tf.as_dtype(each.type) for each in main.signature.input_arg[:count]]
    remaining = _inline_captures(main, captures, variables)

    rename_functions(functions, (), f"_zentf{next(_serial)}")
    for function in functions:
        for name, value in precision.items() if function.signature.input_arg else ():
            function.arg_attr[0].attr[f"_zentf_{name}"].s = value.encode()
    if main.signature.input_arg:
        main.arg_attr[0].attr["_zentf_call"].i = mark
    return Rewritten(functions, remaining, dtypes, stateful, took_back_xla, left_to_xla)


def rename_functions(functions: Sequence[Any], callers: Iterable[Any], suffix: str) -> None:
    """TensorFlow keeps one definition for each name, so a changed copy needs another."""
    names = {function.signature.name for function in functions}
    for node in (*callers, *(node for function in functions for node in function.node_def)):
        node.op += suffix * (node.op in names)
        for callee in xla.callees(node):
            callee.name += suffix * (callee.name in names)
    for function in functions:
        function.signature.name += suffix


def _hoist_casts(function: Any, count: int) -> None:
    """Make a float64 argument float32 if it is only ever cast to that, as Keras's layers do.

    NumPy then rounds it in the same way, and the graph has no node that we lack a kernel for.
    """
    single, double = tf.float32.as_datatype_enum, tf.float64.as_datatype_enum
    for parameter in function.signature.input_arg[:count]:
        if parameter.type != double or parameter.name in function.ret.values():
            continue
        readers = [node for node in function.node_def if parameter.name in node.input]
        if all(map(eager_graphs.rounds_to_float32, readers)):
            parameter.type = single
            for node in readers:
                node.attr["SrcT"].type = single


def _open_batch(functions: list[Any], count: int) -> None:
    """Declare the batch size of the last function's arguments open, if no constant repeats it.

    The graph pass cuts only an open batch into shards. To declare less is always safe, but the pass
    would not see that a constant equals the batch size, and might then fuse less.
    """
    declarations = [functions[-1].arg_attr[index].attr for index in range(count)]
    if not all("_output_shapes" in each for each in declarations):
        return
    shapes = [each["_output_shapes"].list.shape[0] for each in declarations]
    batches = {shape.dim[0].size if shape.dim else -1 for shape in shapes}
    if len(batches) != 1 or (batch := batches.pop()) < _LEAST_OPENED_BATCH:
        return
    nodes = (node for function in functions for node in function.node_def)
    for tensor in (node.attr["value"].tensor for node in nodes if node.op == "Const"):
        sizes = [dim.size for dim in tensor.tensor_shape.dim]
        are_sizes = tf.as_dtype(tensor.dtype).is_integer and math.prod(sizes) <= _MOST_AXES
        if batch in (tf.make_ndarray(tensor) if are_sizes else sizes[:1]):
            return
    for shape in shapes:
        shape.dim[0].size = -1


def _inline_captures(
    function: Any, captures: list[tf.Tensor], variables: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Replace variables by nodes that name them, and return the captures that stay arguments.

    Such a node costs a tenth as much as an argument. A few captured integers are axes or sizes,
    whose values the graph pass must see. They go into a note and not into a Const, which would let
    Grappler turn a division by them into an inexact multiplication.
    """
    parameters = list(function.signature.input_arg)
    first = len(parameters) - len(captures)
    places = {id(handle): place for place, handle in enumerate(variables)}
    sources, kept = {}, list(range(first))
    for index, capture in enumerate(captures, first):
        parameter, place = parameters[index], places.get(id(capture))
        if capture.dtype.is_integer and capture.shape.num_elements() <= _MOST_AXES:
            value = tf.make_tensor_proto(capture.numpy())
            function.arg_attr[index].attr["_zentf_value"].tensor.CopyFrom(value)
        may_go = index > 0  # The notes need an argument to stand on.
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
