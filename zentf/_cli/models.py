"""SavedModels, frozen graphs and Keras models behind one interface."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import zentf
from zentf._arrays import Spec
from zentf._call.planner import to_numpy
from zentf._failure import Failure, about
from zentf._saved import loading
from zentf._saved.faults import is_frozen_graph, is_saved_model

_KeyPath = tuple[str | int, ...]  # The keys and indices that lead to an input.

# TensorFlow marks these ops as stateful, but none of them changes what a later call returns.
_KEEP_NO_STATE = frozenset({
    "VarHandleOp", "VarIsInitializedOp", "VariableShape", "ReadVariableOp", "DisableCopyOnRead",
    "ResourceGather", "ResourceGatherNd",
    "HashTableV2", "LookupTableFindV2", "LookupTableSizeV2",
    "StatefulPartitionedCall", "While", "If", "Case",  # Their functions are examined too.
    "Assert", "CheckNumerics", "PrintV2",
})  # fmt: skip


# Larger than the tables that a frozen model, which has no variables to measure, is likely to hold.
_LARGE_ID = 2**16


def tensors(arrays: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    return {name: tf.constant(array) for name, array in arrays.items()}


def cause(error: Exception) -> str:
    """Pick the reason out of a message that has Python's stack above it and the node below."""
    text = re.sub(r"\x1b\[\d+m", "", getattr(error, "message", None) or str(error))
    text = re.split(r"\s*(?:\[\[|\[Op:|Arguments received)", text)[0]
    return (text.strip() or type(error).__name__).splitlines()[-1].strip()


@dataclass(frozen=True)
class Model:
    """As inputs.Model."""

    signature: dict[str, tf.TensorSpec]
    function: Callable[[dict[str, tf.Tensor]], Any]
    source: Any  # Keeps the variables alive.
    # Other ways to name the inputs. Each is a name for every input, in the order of `signature`.
    other_names: tuple[list[str], ...] = ()

    @property
    def specs(self) -> dict[str, Spec]:
        return {
            name: Spec(
                None if x.shape.rank is None else tuple(x.shape), np.dtype(x.dtype.as_numpy_dtype)
            )
            for name, x in self.signature.items()
        }

    @property
    def largest_table(self) -> int:
        variables = [v for v in getattr(self.source, "variables", ()) if len(v.shape) > 0]
        return int(max([_LARGE_ID, *(variable.shape[0] for variable in variables)]))

    def error_on(self, arrays: Mapping[str, Any]) -> str | None:
        """It must run on stock TensorFlow, whose errors name no fused step."""
        try:
            self(tensors(arrays))
        except tf.errors.OpError as error:
            return str(error.message)
        return None

    def __call__(self, inputs: dict[str, tf.Tensor]) -> list[Any]:
        outputs = tf.nest.flatten(self.function(inputs), expand_composites=True)
        return [to_numpy(output) for output in outputs if output is not None]

    def named_outputs(self, inputs: dict[str, tf.Tensor]) -> dict[str, Any]:
        """Outputs go by their keys. Those of a list are output_0, output_1 and so on."""
        named = {}
        for path, output in _leaves(self.function(inputs)):
            prefix = "output_" if path and isinstance(path[0], int) else ""
            name = prefix + "/".join(map(str, path)) or "output"
            parts = [x for x in tf.nest.flatten(output, expand_composites=True) if x is not None]
            for index, part in enumerate(parts):
                named[name if len(parts) == 1 else f"{name}/{index}"] = to_numpy(part)
        return named

    def compiled(self, **options: Any) -> "Model":
        """The same model through zentf.compile. It takes arrays."""
        declared = tf.function(self.function, input_signature=[self.signature], autograph=False)
        return replace(self, function=zentf.compile(declared, **options))

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        for naming in (list(self.specs), *self.other_names):
            if all(naming.count(name) == 1 for name in names):
                keys = dict(zip(naming, self.specs, strict=True))
                return {name: keys[name] for name in names}
        return {name: name for name in names}

    def may_keep_state(self, inputs: dict[str, tf.Tensor]) -> bool:
        """Whether a call may change the next one's answer, as by updating a variable."""
        traced = tf.function(self.function, autograph=False).get_concrete_function(inputs)
        graph = traced.graph.as_graph_def()
        bodies = (graph.node, *(function.node_def for function in graph.library.function))
        ops = {node.op for body in bodies for node in body} - _KEEP_NO_STATE
        return any(each and each.is_stateful for each in map(op_def_registry.get, ops))


def load(path: Path, signature: str | None) -> Model:
    loaded = loading.load(path)
    with about(path):
        has_signatures = is_saved_model(path) or is_frozen_graph(path)
        return _from_signature(loaded, signature) if has_signatures else _from_keras(loaded)


def _from_signature(loaded: Any, signature: str | None) -> Model:
    names = sorted(loaded.signatures)
    if not names:
        raise Failure("the SavedModel has no signature; save it with `signatures=`")
    name = signature or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise Failure(f"no signature named '{name}'; --signature may be: {', '.join(names)}")
    function = loaded.signatures[name]
    specs = dict(sorted(function.structured_input_signature[1].items()))
    return Model(specs, lambda inputs: function(**inputs), loaded)


def _from_keras(model: Any) -> Model:
    if not getattr(model, "inputs", None):
        raise Failure("the model does not declare its inputs; build it before saving it")
    structure = model.inputs[0] if type(model).__name__ == "Sequential" else model.input
    paths, tensors = zip(*_leaves(structure), strict=True)
    namings = zip(*map(_names, paths, tensors), strict=True)
    # Reports use the first naming that tells all the inputs apart.
    names, *other_names = sorted(map(list, namings), key=lambda each: len(set(each)) < len(each))
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in zip(names, tensors, strict=True)}
    name_of = dict(zip(map(id, tensors), names, strict=True))

    def call(inputs: dict[str, tf.Tensor]) -> Any:
        arguments = tf.nest.map_structure(lambda x: inputs[name_of[id(x)]], structure)
        return model(arguments, training=False)

    return Model(specs, tf.function(call, autograph=False), model, tuple(other_names))


def _leaves(structure: Any, path: _KeyPath = ()) -> Iterator[tuple[_KeyPath, Any]]:
    if isinstance(structure, Mapping):
        for key in sorted(structure):
            yield from _leaves(structure[key], (*path, str(key)))
    elif isinstance(structure, list | tuple):
        for index, part in enumerate(structure):
            yield from _leaves(part, (*path, index))
    else:
        yield path, structure


def _names(path: _KeyPath, tensor: Any) -> tuple[str, str, str, str]:
    """Return the ways to name an input, the preferred one first.

    For {"user": {"age": Input(name="x")}} they are "user/age", "x", "user.age" and "age".
    """
    keys = [part for part in path if isinstance(part, str)]
    if not keys:
        return (tensor.name,) * 4
    return "/".join(map(str, path)), tensor.name, ".".join(map(str, path)), keys[-1]
