"""From arguments as people have them to Inputs, checked against what the model declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._arrays import as_array, has_length, rank_of
from zentf._call import private
from zentf._call.structure import SCALARS, Annotated, Input, attachments_of


def tidy(value: Any, declared: Any, name: str, leading: bool) -> Any:
    """Return the value with an Input in place of each array. `declared` is a nest of specs.

    An undeclared list of integers may be a shape or some axes, so it is data only if `leading`.
    """
    if isinstance(declared, list | tuple) and len(declared) == 1 and not has_length(value, 1):
        declared = declared[0]
    if isinstance(value, Mapping):
        declared = _by_name(declared, value, name)
        items = {k: tidy(v, declared.get(k), str(k), leading) for k, v in value.items()}
        return items if type(value) is dict else _like(value, items)
    if isinstance(declared, tf.TensorSpec):
        if not (has_length(value, 1) and rank_of(value[0]) == declared.shape.rank):
            return _input(value, declared.name or name, declared)
        declared = [declared]
    if isinstance(value, list | tuple):
        if not isinstance(declared, list | tuple):
            if _is_data(value, leading):
                return _input(value, name, None)
            declared = [None] * len(value)
        if len(declared) != len(value):
            raise ValueError(
                f"'{name}' has {len(value)} items, but the model takes {_list(declared)}"
            )
        pairs = enumerate(zip(value, declared, strict=True))
        return _like(value, [tidy(v, spec, f"{name}[{i}]", leading) for i, (v, spec) in pairs])
    if tf.nest.is_nested(value):
        return tf.nest.map_structure(lambda item: tidy(item, None, name, leading), value)
    is_array = hasattr(type(value), "__array__") and not _is_variable(value)
    if is_array and isinstance(declared, list | tuple):
        raise ValueError(f"'{name}' is one array, but the model takes {_list(declared)}")
    return _input(value, name, None) if is_array or private.is_composite(value) else value


def misfit(each: Input, from_axis: int = 0) -> str | None:
    """Say how its shape differs from the declared one."""
    if each.declared is None or each.declared.shape.rank is None:
        return None
    wanted, given = tuple(each.declared.shape), tuple(each.value.shape)
    pairs = zip(wanted[from_axis:], given[from_axis:], strict=False)
    if len(wanted) == len(given) and all(size in (None, actual) for size, actual in pairs):
        return None
    return f"Input '{each.name}' has shape {given}, but the model takes {wanted}"


def describe(inputs: list[Input]) -> str:
    return ", ".join(f"'{each.name}' of shape {each.value.shape}" for each in inputs)


def dtype_of(each: Input) -> tf.DType:
    dtype = each.value.dtype
    try:
        return tf.as_dtype(dtype if isinstance(dtype, tf.DType) or dtype.isnative else dtype.type)
    except TypeError:
        raise TypeError(f"Input '{each.name}' is of type {dtype}, which no tensor has") from None


def _input(value: Any, name: str, declared: tf.TensorSpec | None) -> Any:
    if value is None:
        return None
    if private.is_composite(value):
        return Input(value, name)
    if _is_variable(value):
        value = tf.convert_to_tensor(value)
    if isinstance(value, tf.Tensor):
        attached, each = attachments_of(value), Input(value, name, declared)
        return Annotated(each, tidy(attached, None, name, True)) if attached else each
    array = as_array(value, name)
    if declared is None and isinstance(value, list | tuple) and array.dtype.kind in "if":
        array = tf.constant(value).numpy()  # Python's numbers get TensorFlow's types for them.
    return Input(array, name, declared)


def _by_name(declared: Any, value: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    if not isinstance(declared, Mapping):
        specs = tf.nest.flatten(declared)
        declared = {spec.name: spec for spec in specs if getattr(spec, "name", None)}
    if missing := [key for key in declared if key not in value]:
        given = ", ".join(f"'{key}'" for key in value) or "nothing"
        raise ValueError(f"Input '{missing[0]}' is missing from '{name}', which has {given}")
    return declared  # type: ignore[no-any-return]


def _like(value: Any, items: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(items)
    if isinstance(value, Mapping):
        return tf.nest.pack_sequence_as(value, tf.nest.flatten(items))
    return type(value)(*items) if hasattr(value, "_fields") else list(items)


def _is_data(value: list[Any] | tuple[Any, ...], leading: bool) -> bool:
    first, depth = value, 0
    while isinstance(first, list | tuple) and first:
        first, depth = first[0], depth + 1
    if type(value) is not list or not isinstance(first, (*SCALARS, np.number)):
        return False
    is_flat_in_floats = depth == 1 and any(isinstance(item, float) for item in value)
    return leading or is_flat_in_floats or (depth > 1 and len(value[0]) > 2)


def _is_variable(value: Any) -> bool:
    return isinstance(value, tf.Variable) or hasattr(value, "assign_add")


def _list(declared: Any) -> str:
    names = [f"'{spec.name}'" for spec in tf.nest.flatten(declared) if getattr(spec, "name", None)]
    return f"{len(declared)}: {', '.join(names)}" if names else str(len(declared))
